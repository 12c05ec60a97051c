package containerd

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/micro-cloud-node/mcn/mcn/sys/atomicfile"
	"github.com/micro-cloud-node/mcn/mcn/sys/instance"
	"github.com/micro-cloud-node/mcn/systemd"
)

const privateUnit = "mcn-containerd.service"

// startUnit runs the private containerd as a transient unit. As a child of mcnd it
// would be in mcnd's cgroup, and would pass the restrictions of mcnd's unit on to every pod.
func startUnit(ctx context.Context) (pid int, err error) {
	if err := updateUnit(ctx); err != nil {
		return 0, fmt.Errorf("update %s: %w", privateUnit, err)
	}
	// The unit still exists if containerd died and left shims in it. It is created only if it cannot be started.
	if _, err := instance.Systemctl(ctx, "start", privateUnit); err != nil {
		if err := createUnit(ctx); err != nil {
			return 0, err
		}
	}
	text, err := instance.Systemctl(ctx, "show", "--property=MainPID", "--value", privateUnit)
	pid, _ = strconv.Atoi(text)
	if err == nil && pid == 0 {
		err = fmt.Errorf("it exited at once: see journalctl -u %s", privateUnit)
	}
	if err != nil {
		return 0, err
	}
	return pid, os.WriteFile(privatePID, []byte(text), 0o600)
}

// updateUnit changes the command of a unit that release 0.1.0 made. It cannot be made anew while it has shims in it.
func updateUnit(ctx context.Context) error {
	command, err := instance.Systemctl(ctx, "show", "--property=ExecStart", "--value", privateUnit)
	if err != nil || command == "" || strings.Contains(command, privateProgram) {
		return err
	}
	const dir = "/run/systemd/system/" + privateUnit + ".d"
	const override = "[Service]\nExecStart=\nExecStart=" + privateProgram + "\n"
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(dir+"/program.conf", []byte(override), 0o644); err != nil {
		return err
	}
	_, err = instance.Systemctl(ctx, "daemon-reload")
	return err
}

func createUnit(ctx context.Context) error {
	args := []string{
		"--unit=" + privateUnit, "--description=containerd for MCN", "--collect",
		"--setenv=PATH=" + os.Getenv("PATH"),
	}
	for _, property := range []string{
		"Type=notify", "KillMode=process", "Delegate=yes", "TasksMax=infinity", "LimitNOFILE=1048576",
		"OOMScoreAdjust=-999", "OOMPolicy=continue",
		// At shutdown it then stops after mcnd, which needs it to stop the pods.
		"Before=" + systemd.UnitName,
	} {
		args = append(args, "--property="+property)
	}
	cmd := exec.CommandContext(ctx, "systemd-run", append(args, privateProgram)...)
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET=")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("systemd-run: %w: %s", err, output)
	}
	return nil
}
