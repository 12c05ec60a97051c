package containerd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"

	"github.com/micro-cloud-node/mcn/mcn/sys/companion"
)

// Check reports a missing program that the pods of a data folder need. It changes nothing.
func Check(dataDir string) error {
	if err := CheckOCIProgram(); err != nil {
		return err
	}
	chosen, err := readChoice(dataDir)
	if errors.Is(err, fs.ErrNotExist) {
		chosen.Private = !listening(systemSocket)
	} else if err != nil {
		return err
	}
	if chosen.Private {
		_, err := companion.Path(shimCompanion)
		return err
	}
	if _, err := exec.LookPath(shimProgram); err != nil {
		return fmt.Errorf("this MCN uses the system's containerd, and %s is not on PATH: install the containerd package", shimProgram)
	}
	return nil
}

// CheckOCIProgram fails on a machine that has neither crun nor runc.
func CheckOCIProgram() error {
	_, err := findOCIProgram()
	return err
}

// findOCIProgram prefers crun, which starts a container in less time and memory.
func findOCIProgram() (string, error) {
	names := []string{"crun", "runc"}
	// crun refuses a machine that has controllers on both cgroup v1 and v2.
	if controllers, _ := os.ReadFile(cgroupMount + "/unified/cgroup.controllers"); len(controllers) > 1 {
		slices.Reverse(names)
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("no OCI runtime is on PATH: install the crun or runc package")
}
