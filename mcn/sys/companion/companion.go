// Package companion finds the programs that are installed beside mcnd and do a part of its work. An idle MCN's memory
// follows the size of mcnd, so code that is large and that many farms never run is in a program of its own.
package companion

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
)

const prefix = "mcnd-"

// fileName leaves out what package managers put beside a program, such as mcnd-schemas.dpkg-new.
var fileName = regexp.MustCompile(`^` + prefix + `[a-z][a-z-]*$`)

// Path returns the file of the companion with this name, such as "schemas" for mcnd-schemas.
func Path(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := filepath.Join(filepath.Dir(self), prefix+name)
	if _, err := exec.LookPath(path); err != nil {
		return "", fmt.Errorf("%s%s must be installed beside mcnd, from the same release: %w", prefix, name, err)
	}
	return path, nil
}

// Detached returns a command for a companion that outlives mcnd. It runs in a session of its own.
func Detached(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	// mcnd's own variables may hold a join token.
	cmd.Env = []string{}
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// Runs reports whether a process runs the file that is now at a path. An upgrade puts another file there.
func Runs(pid int, path string) bool {
	running, runningErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	installed, installedErr := os.Stat(path)
	return runningErr == nil && installedErr == nil && os.SameFile(running, installed)
}

// In returns the file names of the companions in a folder.
func In(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if fileName.MatchString(entry.Name()) && !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}
