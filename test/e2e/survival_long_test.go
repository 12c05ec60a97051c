package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// The only voter of a farm of two elects itself at once, and here it is slow to hear of the recovery.
func TestLongSurvivalOfAnOnlyVotersReturn(t *testing.T) {
	t.Parallel()
	f := harness.NewFarm(t, 2)
	voter, survivor := f.Hosts[0], f.Hosts[1]
	returned := voter.API(t).Clientset.CoreV1().RESTClient()
	recoverWithout := func(lost, other *harness.Host) {
		other.Run(t, "mcnctl", "get", "nodes")
		lost.PowerCut(t)
		poll.Eventually(t, "the recovery", func() error {
			_, err := other.Try("mcnctl", "farm", "recover", "--yes")
			return err
		})
		survivalWrites(t, other, "kube-root-ca.crt")
	}
	recoverWithout(voter, survivor)

	// The survivor's own calls are lost, and so is every other try at connecting to it.
	survivor.Run(t, "nft", fmt.Sprintf(`add table ip slow {
		chain out { type filter hook output priority 0; th dport %[1]d drop; }
		chain in { type filter hook input priority 0; tcp dport %[1]d tcp flags syn numgen inc mod 2 == 0 drop; }; }`, api.GossipPort))
	voter.Reboot(t)
	name, tries := "", 0
	poll.Eventually(t, "the former voter to take a write", func() error {
		if strings.Contains(voter.ReadFile(t, "/var/log/mcnd.log"), "the farm was recovered without this MCN") {
			_, _ = survivor.Try("nft", "delete table ip slow") // it is there only the first time
		}
		tries++
		name = fmt.Sprint("try-", tries)
		return returned.Post().Namespace("default").Resource("configmaps").MaxRetries(0).
			Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}).Do(t.Context()).Error()
	})
	survivor.Run(t, "mcnctl", "get", "configmap", name)
	voter.AwaitReady(t)

	// One whose Node was deleted meanwhile leaves.
	recoverWithout(survivor, voter)
	voter.Run(t, "mcnctl", "delete", "node", survivor.Name)
	podsAwaitOutput(t, voter, "mcnctl get members -o name | wc -l", "1")
	survivor.Reboot(t)
	poll.Eventually(t, "the removed daemon to end", func() error { return poll.Expect(!survivor.Running(), "it runs") })
	if log := survivor.ReadFile(t, "/var/log/mcnd.log"); !strings.Contains(log, "the farm has removed this MCN") {
		t.Errorf("it did not say why:\n%s", log)
	}
}

// The whole data folder fills, and mcnd and containerd then have to start on it.
func TestLongSurvivalOfALeadersFullDisk(t *testing.T) {
	t.Parallel()
	f := harness.NewFarm(t, 0)
	full := f.AddHost(t, "h1", lab.Size{})
	full.Run(t, "sh", "-ec", fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs -o size=200m,mode=711 tmpfs %[1]s", api.DefaultDataDir))
	full.Start(t)
	// The harness reads the host's disk, which the mount hides.
	const kubeconfig = api.DefaultDataDir + "/kubeconfig"
	podsAwaitOutput(t, full, "ls "+kubeconfig, kubeconfig)
	full.WriteFile(t, kubeconfig, full.Run(t, "cat", kubeconfig), 0o600)
	full.AwaitReady(t)
	f.Hosts = append(f.Hosts, full)
	other := f.Grow(t, 2)[0]
	c := other.API(t)
	c.ImportStock(t)
	c.Apply(t, farmApp)
	c.AwaitPods(t, "app=app", 3)
	farmAwaitVoters(t, c, 3)
	before := survivalServers(t, f, c)

	const filler = api.DefaultDataDir + "/filler"
	if _, err := full.Try("dd", "if=/dev/zero", "of="+filler, "bs=1M", "count=201"); err == nil {
		t.Fatal("the disk did not fill")
	}
	// Together these outgrow the room that the ledger keeps for itself.
	names := []string{"bigger"}
	for i := range 30 {
		names = append(names, fmt.Sprint("big-", i))
	}
	for _, name := range names {
		big := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"v": %q}}`, name, strings.Repeat("x", 900_000))
		poll.Eventually(t, "the others to take a write", func() error {
			_, err := c.Try(big, "kubectl", "apply", "--server-side", "-f", "-")
			return err
		})
	}
	const fault = "the disk of the data folder is full"
	survivalAwaitFault(t, c, full, fault)

	full.Kill(t)
	full.Run(t, "sh", "-c", "kill -9 $(cat /run/mcn/containerd/containerd.pid)")
	full.Restart(t)
	poll.Eventually(t, "it to answer a read, and name its fault", func() error {
		output, err := full.Try("mcnctl", "status")
		return poll.Expect(strings.Contains(output, fault), "it says %s (%v)", output, err)
	})
	full.Run(t, "rm", filler)
	full.AwaitReady(t)
	survivalWrites(t, full, "bigger")
	if after := survivalServers(t, f, c); after != before || slices.ContainsFunc(f.Hosts, func(h *harness.Host) bool { return !h.Running() }) {
		t.Errorf("a daemon ended, or the pods went from\n%s\nto\n%s", before, after)
	}
}

// A member's share of the pod range has 253 addresses.
func TestLongSurvivalOfMoreShortPodsThanAddresses(t *testing.T) {
	t.Parallel()
	podsOfShortJobsLeakNothing(t, 280)
}
