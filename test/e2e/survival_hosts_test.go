package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// survivalAwaitFault waits until the farm's status says what is wrong with an MCN.
func survivalAwaitFault(t *testing.T, c *harness.Client, h *harness.Host, fault string) {
	t.Helper()
	poll.Eventually(t, "the status to say of "+h.Name+": "+fault, func() error {
		nodes := scalingReport(t, c).Nodes
		node := nodes[slices.IndexFunc(nodes, func(n api.NodeReport) bool { return n.Name == h.Name })]
		return poll.Expect(node.Health == api.HealthNotReady && strings.Contains(node.Message, fault), "it is %s: %s", node.Health, node.Message)
	})
}

// survivalServers names each pod with its containers, and each host's server by its process.
func survivalServers(t *testing.T, f *harness.Farm, c *harness.Client) string {
	t.Helper()
	all := c.Kubectl(t, "get", "pods", "-o", "jsonpath={range .items[*]}{.metadata.name} {.status.containerStatuses[*].containerID} {end}")
	for _, h := range f.Hosts {
		all += h.Run(t, "pgrep", "-o", "httpd")
	}
	return all
}

// survivalHangContainerd stops the process, and asks for something that needs it.
func survivalHangContainerd(t *testing.T, c *harness.Client, h *harness.Host) (pid string) {
	t.Helper()
	pid = h.ReadFile(t, "/run/mcn/containerd/containerd.pid")
	h.Run(t, "kill", "-STOP", pid)
	pods, err := c.Clientset.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	pod := pods.Items[slices.IndexFunc(pods.Items, func(p corev1.Pod) bool { return p.Spec.NodeName == h.Name })]
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = c.Try("", "timeout", "30", "kubectl", "exec", pod.Name, "--", "true") }) // only the asking matters
	t.Cleanup(asking.Wait)
	return pid
}

func TestLongSurvivalOfSickHostsAndOfEverythingOff(t *testing.T) {
	t.Parallel()
	f := farmWithApp(t)
	leader := farmLeader(t, f)
	others := slices.DeleteFunc(slices.Clone(f.Hosts), func(h *harness.Host) bool { return h == leader })
	c, walled, hung := leader.API(t), others[0], others[1]
	before := survivalServers(t, f, c)
	unchanged := func(after string) {
		t.Helper()
		if now := survivalServers(t, f, c); now != before {
			t.Fatalf("after %s, the pods went from\n%s\nto\n%s", after, before, now)
		}
	}

	containerd := survivalHangContainerd(t, c, hung)
	walled.Run(t, "nft", fmt.Sprintf("add table ip wall { chain in { type filter hook input priority 0; tcp dport %d drop; }; }", api.PeerPort))
	survivalAwaitFault(t, c, walled, fmt.Sprint("cannot reach it on TCP port ", api.PeerPort))

	// With its copy set aside and no way to be sent another, it is a joiner that is slow to sync.
	walled.Kill(t)
	walled.WriteFile(t, api.DefaultDataDir+"/ledger/log.db", "noise", 0o600)
	walled.Restart(t)
	survivalAwaitFault(t, c, hung, "containerd does not answer")
	_, _ = hung.Try("kill", "-CONT", containerd) // on a slow machine it has been replaced by now
	hung.AwaitReady(t)
	survivalAwaitFault(t, c, walled, "still waiting for the ledger")
	unchanged("a hung containerd, a blocked port and a slow sync")
	walled.Run(t, "nft", "delete table ip wall")
	walled.AwaitReady(t)
	unchanged("the sync")

	// The first to boot is a follower, and it does not wait for the others to run its pod.
	c.Kubectl(t, "create", "configmap", "before")
	for _, h := range f.Hosts {
		h.PowerCut(t)
	}
	walled.Reboot(t)
	farmAwaitServers(t, walled, 1)
	hung.Reboot(t)
	survivalWrites(t, walled, "before")
	leader.Reboot(t)
	leader.AwaitReady(t)
	farmAwaitServed(t, f, leader, "")
}

func TestLongSurvivalOfAContainerdThatStaysHung(t *testing.T) {
	t.Parallel()
	f := harness.NewFarm(t, 1)
	h, c := f.Hosts[0], f.API(t)
	c.ImportStock(t)
	c.Apply(t, farmApp)
	c.AwaitPods(t, "app=app", 3)
	before, hung := survivalServers(t, f, c), survivalHangContainerd(t, c, h)
	survivalAwaitFault(t, c, h, "containerd does not answer")
	h.AwaitReady(t)
	if h.ReadFile(t, "/run/mcn/containerd/containerd.pid") == hung || survivalServers(t, f, c) != before {
		t.Errorf("containerd is the same, or the pods went from\n%s\nto\n%s", before, survivalServers(t, f, c))
	}
	c.Kubectl(t, "exec", "deployment/app", "--", "true")
}

// The MCN is away until gossip has forgotten it and the log has dropped the deletion, so that it must be sent a snapshot.
func TestLongSurvivalOfALongAbsence(t *testing.T) {
	t.Parallel()
	f := farmWithApp(t)
	leader := farmLeader(t, f)
	away := f.Hosts[slices.IndexFunc(f.Hosts, func(h *harness.Host) bool { return h != leader })]
	c := leader.API(t)
	away.API(t).Kubectl(t, "create", "configmap", "doomed")
	f.Partition(t, away)
	c.Kubectl(t, "delete", "configmap", "doomed")
	for i := range 2100 {
		churn := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("churn-", i)}}
		_, err := c.Clientset.CoreV1().ConfigMaps("default").Create(t.Context(), churn, metav1.CreateOptions{})
		harness.Must(t, err)
	}
	const snapshots = "ls " + api.DefaultDataDir + "/ledger/snapshots | grep -vc tmp"
	podsAwaitOutput(t, leader, snapshots, "1")
	farmAwaitServed(t, f, leader, away.Name)
	f.Partition(t)
	away.AwaitReady(t)
	podsAwaitOutput(t, away, snapshots, "1")
	farmAwaitServers(t, away, 0)
	for _, h := range f.Hosts {
		if output, err := h.Try("mcnctl", "get", "configmap", "doomed"); err == nil || !strings.Contains(output, "not found") {
			t.Errorf("on %s, what was deleted reads as %s", h.Name, output)
		}
	}

	// A damaged snapshot is set aside, and the leader sends another.
	away.Kill(t)
	away.Run(t, "sh", "-c", "for file in "+api.DefaultDataDir+"/ledger/snapshots/*/state.bin; do echo noise >$file; done")
	away.Restart(t)
	survivalWrites(t, away, "churn-0")
	if log := away.ReadFile(t, "/var/log/mcnd.log"); !strings.Contains(log, "snapshots is damaged") {
		t.Errorf("the log has\n%s", log)
	}
}

// Set MCN_TEST_IDLE for a longer watch. Processor time, unlike the time that passes, does not grow with the machine's load.
func TestSurvivalOfAnEmptyNight(t *testing.T) {
	t.Parallel()
	night, err := time.ParseDuration(cmp.Or(os.Getenv("MCN_TEST_IDLE"), "5s"))
	harness.Must(t, err)
	h := harness.NewFarm(t, 1).Hosts[0]
	look := func() (files string, ticks int) {
		ticks, err := strconv.Atoi(strings.TrimSpace(h.Run(t, "sh", "-c",
			"for pid in $(pgrep -x mcnd; pgrep -x mcnd-containerd); do cat /proc/$pid/stat; done | awk '{sum += $14 + $15} END {print sum}'")))
		harness.Must(t, err)
		return h.Run(t, "find", api.DefaultDataDir, "/var/log", "-type", "f", "-printf", "%p %s %T@\n"), ticks
	}
	// The first watch may still see the end of the start. A tick is a hundredth of a second.
	for watch := 1; ; watch++ {
		files, ticks := look()
		time.Sleep(night)
		filesAfter, ticksAfter := look()
		if files == filesAfter && float64(ticksAfter-ticks) <= 2*night.Seconds() {
			return
		} else if watch == 3 {
			t.Fatalf("in %s it used %d ticks, and its files went from\n%s\nto\n%s", night, ticksAfter-ticks, files, filesAfter)
		}
	}
}
