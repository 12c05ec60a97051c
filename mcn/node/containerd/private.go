package containerd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/micro-cloud-node/mcn/mcn/sys/companion"
	"github.com/micro-cloud-node/mcn/mcn/sys/instance"
)

const (
	// shimCompanion is the shim of the private containerd.
	shimCompanion = "containerd-shim"

	privateSocket = runDir + "/containerd.sock"
	// privateProgram and privateRoot are links to mcnd, and to containerd's folder on the disk.
	privateProgram = runDir + "/mcnd-containerd"
	privateRoot    = runDir + "/root"
	privatePID     = runDir + "/containerd.pid"
	// maxPrivateLog is the size past which containerd's log is emptied. Every shim adds some lines, whatever the
	// log level.
	maxPrivateLog = 1 << 20
	// stopGrace is how long containerd has to end before it is killed.
	stopGrace = 2 * time.Second
)

// ServeIfAsked calls serve, which must not return, in a process that was started as the private containerd.
// It must come before RelayIfAsked.
func ServeIfAsked(serve func(dir string)) {
	if os.Args[0] != privateProgram {
		return
	}
	// It sets these variables itself, because the unit that release 0.1.0 made lacks them, and outlasts an upgrade.
	if err := useTempDir(); err != nil {
		fmt.Fprintln(os.Stderr, "containerd: prepare the shims' temporary folder:", err)
		os.Exit(1)
	}
	serve(runDir)
}

// Run starts the private containerd, or adopts the one that an earlier mcnd started, and returns
// an error when it dies. The end of ctx leaves it running. With the system's containerd Run only waits.
func (r *Runtime) Run(ctx context.Context) error {
	if !r.choice.Private {
		<-ctx.Done()
		return nil
	}
	pid, err := r.ensurePrivate(ctx)
	if err != nil {
		return err
	}
	if err := awaitExit(ctx, pid); err != nil || ctx.Err() != nil {
		return err
	}
	if instance.Managed() {
		return fmt.Errorf("containerd exited: see journalctl -u %s", privateUnit)
	}
	return fmt.Errorf("containerd exited; its log is %s", r.privateLog())
}

// ensurePrivate replaces a containerd that is not of the installed mcnd, as after an upgrade. Containers keep running.
func (r *Runtime) ensurePrivate(ctx context.Context) (pid int, err error) {
	if err := r.prepareRunDir(); err != nil {
		return 0, fmt.Errorf("prepare containerd's folders: %w", err)
	}
	pid = runningPrivate()
	if pid != 0 && companion.Runs(pid, privateProgram) {
		return pid, nil
	}
	if pid != 0 {
		r.log.Info("replacing the private containerd with that of this release", "pid", pid)
		if err := stopPrivate(ctx, pid); err != nil {
			return 0, err
		}
	}
	pid, err = r.startPrivate(ctx)
	if err != nil {
		return 0, fmt.Errorf("start containerd: %w", err)
	}
	r.log.Info("started a private containerd", "socket", privateSocket, "snapshotter", r.choice.Snapshotter)
	return pid, nil
}

// prepareRunDir makes the links by which containerd and its shim are started. Their paths stay the same when MCN is
// installed in another place: a containerd that restarts forgets a running task if the path of its shim is gone.
func (r *Runtime) prepareRunDir() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	shim, err := companion.Path(shimCompanion)
	if err != nil {
		return err
	}
	// containerd's database holds the containers' variables, and it makes that file readable by all.
	root := filepath.Join(r.dataDir, "containerd")
	if err := errors.Join(os.MkdirAll(runDir, 0o711), os.MkdirAll(root, 0o700), os.Chmod(root, 0o700)); err != nil {
		return err
	}
	return errors.Join(replaceLink(privateProgram, program), replaceLink(shimPath, shim), replaceLink(privateRoot, root))
}

// stopPrivate ends the private containerd, even one that is hung. Its containers keep running.
func stopPrivate(ctx context.Context, pid int) error {
	// Either signal may find that it has ended.
	_ = syscall.Kill(pid, syscall.SIGTERM)
	kill := time.AfterFunc(stopGrace, func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	defer kill.Stop()
	return errors.Join(awaitExit(ctx, pid), ctx.Err())
}

func (r *Runtime) privateLog() string { return filepath.Join(r.dataDir, "containerd.log") }

func (r *Runtime) boundPrivateLog() {
	if info, err := os.Stat(r.privateLog()); err == nil && info.Size() > maxPrivateLog {
		_ = os.Truncate(r.privateLog(), 0) // the next container's removal tries again
	}
}

// runningPrivate returns the process ID of the private containerd, or 0.
func runningPrivate() int {
	text, _ := os.ReadFile(privatePID)
	pid, _ := strconv.Atoi(string(text))
	// The ID may have passed to another process. The second command is that of release 0.1.0, which an upgrade leaves running.
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	command := strings.ReplaceAll(string(commandLine), "\x00", " ")
	if command != privateProgram+" " && !strings.HasSuffix(command, " --config "+runDir+"/config.toml ") {
		return 0
	}
	return pid
}

func (r *Runtime) startPrivate(ctx context.Context) (int, error) {
	if instance.Managed() {
		return startUnit(ctx)
	}
	r.boundPrivateLog()
	output, err := os.OpenFile(r.privateLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer output.Close()

	cmd := exec.Command(privateProgram)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", output, output
	// containerd must not answer systemd in mcnd's name, nor hold the join token.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "MCN_")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() { _ = cmd.Wait() }() // Run reports the exit
	if err := os.WriteFile(privatePID, []byte(strconv.Itoa(cmd.Process.Pid)), 0o600); err != nil {
		_ = cmd.Process.Kill() // one that cannot be found again must not stay
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// awaitExit returns when a process, which need not be a child, or ctx has ended.
func awaitExit(ctx context.Context, pid int) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return fmt.Errorf("watch process %d: %w", pid, err)
	}
	process := os.NewFile(uintptr(fd), "pidfd")
	defer process.Close()
	defer context.AfterFunc(ctx, func() { process.Close() })()
	if raw, err := process.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { // it fails only when ctx has closed the file
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}
	return nil
}
