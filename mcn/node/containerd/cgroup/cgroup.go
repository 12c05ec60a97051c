// Package cgroup owns the cgroups above containers, on cgroup v1 and v2: one for
// all pods, and in it one for each pod. The OCI runtime makes each container's own.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	podsName = "mcn"
	// daemonLeaf takes the processes of a v2 cgroup that is to have children.
	daemonLeaf = "mcn-daemon"
	// unlimited is below every way in which cgroup v1 writes "no limit".
	unlimited = 1 << 60
	// sharesPerUnit makes the range of v1's cpu.shares cover that of v2's cpu.weight.
	sharesPerUnit = 26
	maxWeight     = 10000
)

// Tree is the cgroup of all pods.
type Tree struct {
	mount   string
	proc    string
	unified bool
	// base is the cgroup that stands for the machine.
	base string
	// newPodMemory and newPodProcesses are the limits that a pod starts with. Zero is none.
	newPodMemory, newPodProcesses atomic.Int64
	// killedForMemory holds the cgroups of the pods that KillForMemory was called for, until they are removed.
	killedForMemory sync.Map
	// moving is held by the one goroutine of ExpectMove.
	moving sync.Mutex
}

// Find places the tree under the nearest cgroup that limits the daemon, so that the limit holds for pods too, or
// else at the root. A service's limit is the daemon's alone. Its arguments are /sys/fs/cgroup and the text of
// /proc/self/cgroup.
func Find(mount, membership string) *Tree {
	t := &Tree{mount: mount, proc: "/proc", base: "/", unified: exists(filepath.Join(mount, "cgroup.controllers"))}
	limits := []struct{ controller, v1File, v2File string }{
		{"memory", "memory.limit_in_bytes", "memory.max"},
		{"cpu", "cpu.cfs_quota_us", "cpu.max"},
	}
	for _, limit := range limits {
		for group := t.own(membership, limit.controller); len(group) > len(t.base); group = path.Dir(group) {
			// On v2, systemd cannot start a service again while its cgroup hands controllers down to running pods.
			if path.Ext(group) == ".service" {
				continue
			}
			n, err := readNumber(t.file(limit.controller, group, t.pick(limit.v1File, limit.v2File)))
			if err == nil && n > 0 && n < unlimited {
				t.base = group
			}
		}
	}
	return t
}

func (t *Tree) own(membership, controller string) string {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), t.pick(controller, "")) {
			return path.Clean("/" + fields[2])
		}
	}
	return "/"
}

// baseAndAbove lists the cgroups whose limits hold for the daemon and its pods together.
func (t *Tree) baseAndAbove() []string {
	groups := []string{t.base}
	for group := t.base; group != "/"; group = path.Dir(group) {
		groups = append(groups, path.Dir(group))
	}
	return groups
}

// Unified reports whether the machine has cgroup v2 alone.
func (t *Tree) Unified() bool { return t.unified }

// Path is the cgroup of all pods, of a pod, or of a pod's container, as an OCI runtime takes it.
func (t *Tree) Path(names ...string) string {
	return path.Join(t.base, podsName, path.Join(names...))
}

// LimitsSwap reports whether the kernel accounts for swap. Prepare must have run.
func (t *Tree) LimitsSwap() bool {
	return exists(t.file("memory", t.Path(), t.pick("memory.memsw.limit_in_bytes", "memory.swap.max")))
}

// Prepare makes the cgroup of all pods, with limits that leave the daemon room to work. A quarter of the process
// table is kept from pods.
func (t *Tree) Prepare(memoryBytes int64) error {
	table, _, err := t.processTable()
	if err != nil {
		return err
	}
	if t.unified {
		if err := t.delegate(t.base); err != nil {
			return err
		}
	} else {
		t.inheritCPUs(t.Path())
	}
	return errors.Join(
		t.set("memory", t.Path(), t.pick("memory.limit_in_bytes", "memory.max"), memoryBytes),
		t.set("pids", t.Path(), "pids.max", table*3/4),
	)
}

// delegate offers controllers to a v2 cgroup's children, which the kernel allows only if it has no process or is
// the machine's root.
func (t *Tree) delegate(group string) error {
	var refused error
	for range 5 {
		refused = t.enable(group)
		if refused == nil {
			return nil
		}
		for _, pid := range processesIn(t.file("", group, "")) {
			_ = t.set("", path.Join(group, daemonLeaf), "cgroup.procs", int64(pid)) // it may have ended
		}
	}
	return refused
}

func (t *Tree) enable(group string) error {
	if err := os.WriteFile(t.file("", group, "cgroup.subtree_control"), []byte("+cpu +memory +pids"), 0o644); err != nil {
		return fmt.Errorf("enable the cpu, memory and pids controllers: %w", err)
	}
	return nil
}

// inheritCPUs fills in a new v1 cpuset, which OCI runtimes that start at once would race to do.
func (t *Tree) inheritCPUs(group string) {
	if group == "/" || !exists(t.file("cpuset", "/", "cpuset.cpus")) {
		return
	}
	t.inheritCPUs(path.Dir(group))
	if err := os.Mkdir(t.file("cpuset", group, ""), 0o755); err != nil {
		return
	}
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, _ := os.ReadFile(t.file("cpuset", path.Dir(group), name))
		_ = os.WriteFile(t.file("cpuset", group, name), value, 0o644) // the OCI runtime tries again, and reports
	}
}

// SetPod makes a pod's cgroup, with CPU shares in proportion to its weight.
func (t *Tree) SetPod(pod string, weight, processes int64) error {
	if t.unified {
		if err := t.enable(t.Path()); err != nil {
			return err
		}
	}
	// A pod that has its cgroup keeps the limits that the guards have given it since.
	if !exists(t.file("pids", t.Path(pod), "")) {
		if err := t.setFirstLimits(pod, processes); err != nil {
			return err
		}
	}
	return t.SetPodWeight(pod, weight)
}

// SetPodWeight changes a pod's CPU shares.
func (t *Tree) SetPodWeight(pod string, weight int64) error {
	weight = min(max(weight, 1), maxWeight)
	if !t.unified {
		weight *= sharesPerUnit
	}
	return t.set("cpu", t.Path(pod), t.pick("cpu.shares", "cpu.weight"), weight)
}

func (t *Tree) setFirstLimits(pod string, processes int64) error {
	if most := t.newPodProcesses.Load(); most > 0 {
		processes = min(processes, most)
	}
	// Tree.Pods lists the pids hierarchy. It is made first and removed last, so that a half-made pod is still found.
	if err := t.set("pids", t.Path(pod), "pids.max", processes); err != nil {
		return err
	}
	bytes := t.newPodMemory.Load()
	if bytes == 0 {
		return nil
	}
	return t.set("memory", t.Path(pod), t.pick("memory.limit_in_bytes", "memory.max"), bytes)
}

// Pods lists the pods that have a cgroup.
func (t *Tree) Pods() []string { return subfolders(t.file("pids", t.Path(), "")) }

// ContainersOf lists the containers of a pod that have a cgroup.
func (t *Tree) ContainersOf(pod string) []string { return subfolders(t.file("pids", t.Path(pod), "")) }

func (t *Tree) pick(v1, v2 string) string {
	if t.unified {
		return v2
	}
	return v1
}

func (t *Tree) file(controller, group, name string) string {
	return filepath.Join(t.mount, t.pick(controller, ""), group, name)
}

func (t *Tree) set(controller, group, name string, value int64) error {
	err := os.MkdirAll(t.file(controller, group, ""), 0o755)
	if err == nil {
		err = writeNumber(t.file(controller, group, name), value)
	}
	if err != nil {
		return fmt.Errorf("set up a cgroup: %w", err)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func subfolders(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}
