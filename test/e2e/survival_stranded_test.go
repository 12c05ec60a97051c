package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/test/harness"
)

// Two MCNs give up their copies for that of a recovery, whose leader dies before it has sent it.
func TestLongSurvivalOfARecoveredLeadersEarlyDeath(t *testing.T) {
	t.Parallel()
	f := harness.NewFarm(t, 3)
	leader, survivors := f.Hosts[0], f.Hosts[1:]
	leader.API(t).Kubectl(t, "create", "configmap", "before")
	recoverOn := func(h *harness.Host) {
		harness.Eventually(t, "a recovery on "+h.Name, func() error {
			_, err := h.Try("mcnctl", "farm", "recover")
			return err
		})
		survivalWrites(t, h, "before")
	}
	awaitLog := func(text string, times int) {
		for _, h := range survivors {
			harness.Eventually(t, h.Name+" to say that "+text, func() error {
				said := strings.Count(h.ReadFile(t, "/var/log/mcnd.log"), text)
				return harness.Expect(said == times, "it has said so %d times", said)
			})
		}
	}
	const standsDown, stranded = "the farm was recovered without this MCN", "no MCN is left to send the recovered ledger"
	for _, h := range survivors {
		h.Run(t, "mcnctl", "get", "configmap", "before")
	}
	for _, h := range survivors {
		h.Kill(t)
	}
	recoverOn(leader)
	mute := fmt.Sprintf("add table ip mute { chain out { type filter hook output priority 0; tcp dport %d drop; }; }", api.PeerPort)
	leader.Run(t, "nft", mute)
	for _, h := range survivors {
		h.Restart(t)
	}
	awaitLog(standsDown, 1)
	leader.Kill(t)
	awaitLog(stranded, 1)

	t.Log("they follow that leader again if it returns")
	leader.Restart(t)
	awaitLog(standsDown, 2)
	leader.Kill(t)
	awaitLog(stranded, 2)

	t.Log("and otherwise can be recovered, after which it follows them")
	recoverOn(survivors[0])
	survivors[0].API(t).Kubectl(t, "create", "namespace", "after")
	leader.Run(t, "nft", "delete table ip mute")
	leader.Restart(t)
	for _, h := range f.Hosts {
		h.AwaitReady(t)
		h.Run(t, "mcnctl", "get", "namespace", "after")
	}
}
