package cgroup

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

// Since Linux 6.0, a process's move to a cgroup waits for an RCU grace period, which is 10 to 20 ms, unless another move
// was made within the last one. So the daemon makes such moves while a container's shim starts, from its own cgroup to
// the same one, and the OCI runtime need not wait.

const (
	// moveEvery is shorter than a grace period.
	moveEvery = 4 * time.Millisecond
	// longestMoving is well over the time that a shim takes to start.
	longestMoving = 200 * time.Millisecond
)

// ExpectMove keeps the kernel ready to move a container into its cgroup, until done is called. It does nothing while
// an earlier call is at work. It only saves time, so it reports no failure.
func (t *Tree) ExpectMove(ctx context.Context) (done func()) {
	ctx, cancel := context.WithTimeout(ctx, longestMoving)
	if t.moving.TryLock() {
		go func() {
			defer t.moving.Unlock()
			t.moveInPlace(ctx)
		}()
	}
	return cancel
}

func (t *Tree) moveInPlace(ctx context.Context) {
	membership, _ := os.ReadFile(t.proc + "/self/cgroup")
	own := t.file("pids", t.own(string(membership), "pids"), "")
	// In a container that path may lead to another cgroup.
	if !slices.Contains(processesIn(own), os.Getpid()) {
		return
	}
	for ctx.Err() == nil {
		if err := writeNumber(filepath.Join(own, "cgroup.procs"), int64(os.Getpid())); err != nil {
			return
		}
		wait.Sleep(ctx, moveEvery)
	}
}
