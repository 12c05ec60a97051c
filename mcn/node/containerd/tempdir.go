package containerd

import (
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// tempDir takes the place of /tmp for shims. They make a temporary file for each terminal and each exec, and the
	// latter has the container's variables. The host's /tmp may be read-only, full or on the disk.
	tempDir = runDir + "/tmp"
	// shimPath is a link to the private containerd's shim. With the system's containerd it is a relay, which adds tempEnv.
	shimPath = runDir + "/" + shimProgram
)

// tempEnv leads a shim to tempDir. It prefers the first of these variables, and the OCI runtime reads the second.
var tempEnv = []string{"XDG_RUNTIME_DIR=" + tempDir, "TMPDIR=" + tempDir}

func useTempDir() error {
	for _, variable := range tempEnv {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return os.MkdirAll(tempDir, 0o711)
}

// runtimeName returns the name by which containerd is to find a pod's shim. A shim inherits its environment from
// containerd, and the system's lacks tempEnv. So where /tmp will not do, the name is that of a relay.
func (r *Runtime) runtimeName(podHasSecrets bool) (string, error) {
	if r.choice.Private {
		return shimPath, nil
	}
	if !podHasSecrets && unix.Access("/tmp", unix.W_OK) == nil {
		return shimRuntime, nil
	}
	shim, err := exec.LookPath(shimProgram)
	if err != nil {
		return "", err
	}
	return shimPath, makeRelay(shimPath, shim)
}
