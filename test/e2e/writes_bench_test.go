package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/micro-cloud-node/mcn/test/harness"
)

// objectMaker creates objects that differ only in their names.
type objectMaker struct {
	path, fields string
	made         int
}

func (m *objectMaker) create(b *testing.B, c *harness.Client, count, clients int) time.Duration {
	var writers errgroup.Group
	writers.SetLimit(clients)
	began := time.Now()
	for range count {
		m.made++
		body := fmt.Sprintf(`{"metadata":{"name":"NAME"},%s}`, m.fields)
		body = strings.ReplaceAll(body, "NAME", fmt.Sprint("o", m.made))
		writers.Go(func() error {
			_, err := answerSize(c, http.MethodPost, m.path, body)
			return err
		})
	}
	harness.Must(b, writers.Wait())
	return time.Since(began)
}

// BenchmarkWritesThroughAFollower has 32 clients create ConfigMaps in a farm of three, through the leader and through
// a follower in turns. Each goes first in half of the rounds: the ledger takes a snapshot about every 2,000 writes,
// and in a fixed order the same one would pay for nearly all of them.
func BenchmarkWritesThroughAFollower(b *testing.B) {
	const clients, perRound, rounds = 32, 1000, 4
	farm := harness.NewFarm(b, 3)
	leader, follower := farm.Hosts[0].API(b), farm.Hosts[1].API(b) // the founder leads
	maker := objectMaker{path: "/api/v1/namespaces/default/configmaps", fields: `"data":{"key":"value"}`}
	maker.create(b, follower, perRound, clients)
	var throughLeader, throughFollower time.Duration
	for range rounds / 2 {
		throughLeader += maker.create(b, leader, perRound, clients)
		throughFollower += maker.create(b, follower, perRound, clients)
		throughFollower += maker.create(b, follower, perRound, clients)
		throughLeader += maker.create(b, leader, perRound, clients)
	}
	b.ReportMetric(rounds*perRound/throughLeader.Seconds(), "leader-writes/s")
	b.ReportMetric(rounds*perRound/throughFollower.Seconds(), "follower-writes/s")
	b.ReportMetric(throughLeader.Seconds()/throughFollower.Seconds(), "ratio")
}

// BenchmarkWriteCost gives mcnd's CPU time for one creation among 200 objects of its kind, and among 2,000.
// It writes to two farms in turns, as a machine's speed drifts by more than the difference between them.
func BenchmarkWriteCost(b *testing.B) {
	const sample = 100
	makers := map[string]*objectMaker{
		"Service": {
			path:   "/api/v1/namespaces/default/services",
			fields: `"spec":{"selector":{"app":"NAME"},"ports":[{"port":80}]}`,
		},
		"PendingDeployment": {
			path: "/apis/apps/v1/namespaces/default/deployments",
			fields: `"spec":{"selector":{"matchLabels":{"app":"NAME"}},"template":{"metadata":{"labels":{"app":"NAME"}},
"spec":{"nodeSelector":{"absent":"label"},"containers":[{"name":"a","image":"localhost/web:1"}]}}}`,
		},
	}
	for kind, maker := range makers {
		b.Run(kind, func(b *testing.B) {
			type side struct {
				host   *harness.Host
				client *harness.Client
				maker  objectMaker
				before time.Duration
			}
			fill := func(objects int) *side {
				host := harness.NewFarm(b, 1).Hosts[0]
				s := &side{host: host, client: host.API(b), maker: *maker}
				s.maker.create(b, s.client, objects-sample/2, 8)
				return s
			}
			small, large := fill(200), fill(2000)
			small.before, large.before = settledCPU(b, small.host), settledCPU(b, large.host)
			for range sample {
				for _, s := range []*side{small, large} {
					s.maker.create(b, s.client, 1, 1)
					time.Sleep(15 * time.Millisecond) // so that the work of two writes is not done as one
				}
			}
			few := (settledCPU(b, small.host) - small.before) / sample
			many := (settledCPU(b, large.host) - large.before) / sample
			b.ReportMetric(few.Seconds()*1000, "ms-among-200")
			b.ReportMetric(many.Seconds()*1000, "ms-among-2000")
			b.ReportMetric(many.Seconds()/few.Seconds(), "ratio")
		})
	}
}

// settledCPU returns the CPU time of a host's mcnd, once that has nearly stopped growing. It waits long enough to
// include the collections with which mcnd returns memory after a burst of work.
func settledCPU(b *testing.B, host *harness.Host) time.Duration {
	read := func() (total time.Duration) {
		threads := host.Run(b, "sh", "-c", fmt.Sprintf("cut -d' ' -f1 /proc/%d/task/*/schedstat", host.Daemon.PID))
		for _, text := range strings.Fields(threads) {
			nanoseconds, err := strconv.ParseInt(text, 10, 64)
			harness.Must(b, err)
			total += time.Duration(nanoseconds)
		}
		return total
	}
	last := read()
	for range 25 {
		time.Sleep(2500 * time.Millisecond)
		now := read()
		if now-last < 25*time.Millisecond {
			return now
		}
		last = now
	}
	b.Fatal("mcnd does not come to rest")
	return 0
}
