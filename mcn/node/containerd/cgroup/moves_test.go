package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
)

func TestTheDaemonMovesOnlyToACgroupThatItIsIn(t *testing.T) {
	pid := strconv.Itoa(os.Getpid())
	for name, c := range map[string]struct{ before, want string }{
		"its own": {"1\n" + pid + "\n", pid},
		"another": {"1\n", "1\n"},
	} {
		for procs, version := range map[string]string{"pids/a/cgroup.procs": "v1", "b/cgroup.procs": "cgroup.controllers"} {
			mount := standIn(t, map[string]string{procs: c.before, version: ""})
			tree := Find(mount, "")
			tree.proc = standIn(t, map[string]string{"self/cgroup": "3:pids:/a\n0::/b\n"})
			synctest.Test(t, func(t *testing.T) {
				done := tree.ExpectMove(t.Context())
				synctest.Wait()
				done()
			})
			if got, _ := os.ReadFile(filepath.Join(mount, procs)); string(got) != c.want {
				t.Errorf("%s, in %s: got %q, want %q", name, procs, got, c.want)
			}
		}
	}
}
