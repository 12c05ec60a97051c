package containerd

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// containerd takes no environment for a shim, and no configuration for the OCI runtime but the one in its database.
// It does take the path of either program. A relay is such a path: a link to mcnd, which prepares what containerd
// cannot, and then becomes the program that a second link leads to. Links work where files may not be executed.

// targetSuffix ends the name of a relay's second link.
const targetSuffix = ".target"

func makeRelay(path, program string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := replaceLink(path+targetSuffix, program); err != nil {
		return err
	}
	return replaceLink(path, self)
}

// replaceLink makes path a symbolic link in one step, whatever it was before.
func replaceLink(path, target string) error {
	next := path + "." + rand.Text()
	if err := os.Symlink(target, next); err != nil {
		return err
	}
	return os.Rename(next, path)
}

// RelayIfAsked never returns in a process that containerd or a shim started through a relay.
// A program that uses Runtime calls it first.
func RelayIfAsked() {
	path := os.Args[0]
	if !strings.HasPrefix(path, runDir+"/") {
		return
	}
	err := relay(path, os.Args[1:])
	fmt.Fprintf(os.Stderr, "mcnd: relay %s: %v\n", path, err)
	os.Exit(1)
}

// relay returns only if it fails.
func relay(path string, args []string) error {
	program, err := os.Readlink(path + targetSuffix)
	if err != nil {
		return err
	}
	if at := slices.Index(args, "--bundle"); path != shimPath && at >= 0 && at+1 < len(args) {
		if err := replaceLink(filepath.Join(args[at+1], "config.json"), path+configSuffix); err != nil {
			return err
		}
		// Only the creation of a container reads its configuration, so the later calls are spared the relay.
		if err := replaceLink(path, program); err != nil {
			return err
		}
	}
	if err := useTempDir(); err != nil {
		return err
	}
	return syscall.Exec(program, append([]string{program}, args...), os.Environ())
}
