package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

// moveRig is a stand-in for the file cgroup.procs of the cgroup that the daemon takes for its own.
type moveRig struct {
	*testing.T
	tree  *Tree
	procs string
}

// eachVersion runs a test on cgroup v1 and on v2, in a cgroup that holds the given processes.
func eachVersion(t *testing.T, processes string, test func(moveRig)) {
	for name, files := range map[string]map[string]string{
		"pids/a/cgroup.procs": {},
		"b/cgroup.procs":      {"cgroup.controllers": ""},
	} {
		files[name] = processes
		mount := standIn(t, files)
		tree := Find(mount, "")
		tree.proc = standIn(t, map[string]string{"self/cgroup": "3:pids:/a\n0::/b\n"})
		synctest.Test(t, func(t *testing.T) { test(moveRig{t, tree, filepath.Join(mount, name)}) })
	}
}

// expect lets a move's time pass, checks the file, and empties it.
func (r moveRig) expect(want string) {
	r.Helper()
	time.Sleep(moveEvery)
	synctest.Wait()
	if got, _ := os.ReadFile(r.procs); string(got) != want {
		r.Errorf("%s has %q, want %q", r.procs, got, want)
	}
	if err := os.Truncate(r.procs, 0); err != nil {
		r.Fatal(err)
	}
}

func TestTheDaemonMovesInPlaceUntilTheContainerHas(t *testing.T) {
	pid := strconv.Itoa(os.Getpid())
	eachVersion(t, "1\n"+pid+"\n", func(r moveRig) {
		done := r.tree.ExpectMove(r.Context())
		r.expect(pid)
		r.expect(pid)
		done()
		r.expect("")
	})
}

func TestTheDaemonNeverMovesToAnotherCgroup(t *testing.T) {
	eachVersion(t, "1\n", func(r moveRig) {
		defer r.tree.ExpectMove(r.Context())()
		r.expect("1\n")
	})
}
