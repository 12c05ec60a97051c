package containerd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func addPod(t *testing.T, pool *shimPool, pod types.UID, workload, runtime string) (shim string) {
	t.Helper()
	if err := os.Mkdir(filepath.Join(pool.dir, string(pod)), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := pool.share(pod, workload, runtime); err != nil {
		t.Fatal(err)
	}
	return pool.nameFor(pod)
}

func TestReplicasFillFewShimsAndNeverOnlyOne(t *testing.T) {
	pool := &shimPool{dir: t.TempDir()}
	pods := map[string]int{}
	for i := range 50 {
		pods[addPod(t, pool, types.UID(fmt.Sprint("web-", i)), "web", shimRuntime)]++
		if i > 0 && len(pods) == 1 {
			t.Fatalf("%d replicas are in one shim", i+1)
		}
	}
	if len(pods) != 4 {
		t.Errorf("50 pods have %d shims", len(pods))
	}
	for name, count := range pods {
		if count > podsPerShim || len(pool.podsOf(name)) != count {
			t.Errorf("%s was given %d pods, and lists %v", name, count, pool.podsOf(name))
		}
	}
}

func TestWhichShimsTakeAPod(t *testing.T) {
	pool := &shimPool{dir: t.TempDir()}
	first := addPod(t, pool, "a", "a", shimRuntime)
	if addPod(t, pool, "b", "b", shimRuntime) != first {
		t.Error("two workloads do not share a shim")
	}
	if addPod(t, pool, "c", "c", shimPath) == first {
		t.Error("a pod that needs the relay's environment has a shim without it")
	}
	restarted := &shimPool{dir: pool.dir}
	if got := restarted.podsOf(first); !slices.Equal(got, []types.UID{"a", "b"}) {
		t.Errorf("after a restart the shim has the pods %v", got)
	}
	pool.close(first)
	if addPod(t, pool, "d", "d", shimRuntime) == first {
		t.Error("a closed shim took a pod")
	}
	if got := pool.nameFor("alone"); got != "alone" {
		t.Errorf("a pod that shares nothing has the shim %q", got)
	}
}

func TestAShimIsForgottenWithItsLastPod(t *testing.T) {
	pool := &shimPool{dir: t.TempDir()}
	name := addPod(t, pool, "a", "a", shimRuntime)
	addPod(t, pool, "b", "b", shimRuntime)
	pool.gateOf(name)
	for i, pod := range []types.UID{"a", "b"} {
		if err := os.RemoveAll(filepath.Join(pool.dir, string(pod))); err != nil {
			t.Fatal(err)
		}
		pool.release(pod, name)
		if want := 1 - i; len(pool.open) != want || len(pool.gates) != want {
			t.Errorf("after %s there are %d shims and %d gates", pod, len(pool.open), len(pool.gates))
		}
	}
}

func TestOnlyTheLastDeletionHoldsBackCreates(t *testing.T) {
	gate := (&shimPool{}).gateOf("shared")
	checks := 0
	for _, task := range []string{"a", "b"} {
		gate.beginCreate(task, gatedShim{endIfUnused: func() { checks++ }, takesSeveral: func() bool { return true }})(true)
	}
	if checks != 1 {
		t.Errorf("a shim with a task was checked for being unused: %d checks", checks)
	}
	admitsCreate := func() bool {
		if !gate.calls.TryRLock() {
			return false
		}
		gate.calls.RUnlock()
		return true
	}
	done := gate.beginDelete("a")
	if !admitsCreate() {
		t.Error("a deletion holds back creates though another task keeps the shim")
	}
	done()
	gate.ifUnused(func() { t.Error("a shim with a task was ended") })
	done = gate.beginDelete("b")
	if admitsCreate() {
		t.Error("a create may meet a shim that is exiting")
	}
	done()
}

func TestCreatesTakeTurnsUntilAShimIsUpWithATask(t *testing.T) {
	for _, c := range []struct{ hasTask, up, overlap bool }{{false, true, false}, {true, false, false}, {true, true, true}} {
		gate := (&shimPool{}).gateOf("shared")
		shim := gatedShim{endIfUnused: func() {}, takesSeveral: func() bool { return c.up }}
		gate.beginCreate("first", shim)(c.hasTask)
		done := gate.beginCreate("second", shim)
		admitsAnother := gate.creating.TryLock()
		if admitsAnother {
			gate.creating.Unlock()
		}
		if admitsAnother != c.overlap {
			t.Errorf("%+v: another create is admitted: %t", c, admitsAnother)
		}
		done(true)
		gate.beginCreate("third", shim)(true)
	}
}
