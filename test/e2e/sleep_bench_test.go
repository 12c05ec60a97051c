package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

func sleepBenchSize(b *testing.B, usual string) int {
	size, err := strconv.Atoi(cmp.Or(os.Getenv("MCN_BENCH_SLEEPERS"), usual))
	if err != nil || size < 1 {
		b.Fatalf("MCN_BENCH_SLEEPERS must be 1 or more: got %d, %v", size, err)
	}
	return size
}

func sleepAwaitNoPod(b *testing.B, c *harness.Client) {
	poll.Eventually(b, "every pod is gone", func() error {
		pods, err := c.Clientset.CoreV1().Pods(c.Namespace).List(b.Context(), metav1.ListOptions{Limit: 1})
		if err != nil {
			return err
		}
		return poll.Expect(len(pods.Items) == 0, "some are left")
	})
}

// sleepApply makes sleepers, a few at a time, and waits until all sleep.
func sleepApply(b *testing.B, c *harness.Client, count int, manifest func(sleeper) string) (apps []sleeper) {
	for i := range count {
		apps = append(apps, sleeper{name: fmt.Sprint("app", i), after: "1s"})
	}
	for some := range slices.Chunk(apps, 50) {
		var all strings.Builder
		for _, app := range some {
			all.WriteString(manifest(app))
		}
		c.Apply(b, all.String())
		some[len(some)-1].awaitAsleep(b, c)
	}
	sleepAwaitNoPod(b, c)
	return apps
}

// BenchmarkSleepFirstAnswer times the request that wakes each of MCN_BENCH_SLEEPERS (50) applications, one at a time,
// twice by each way. The aims are 250 ms at the median and 500 ms at the 99th percentile.
func BenchmarkSleepFirstAnswer(b *testing.B) {
	f := harness.NewFarm(b, 1, "--cpus", "8", "--memory", "32Gi")
	host, c := f.Hosts[0], f.API(b)
	c.ImportStock(b)
	apps := sleepApply(b, c, sleepBenchSize(b, "50"), func(app sleeper) string { return app.deployment() + app.ingress("") })
	measure := func(b *testing.B, from *lab.Network, address func(sleeper) string) {
		var times []float64
		for range 2 {
			for _, app := range apps {
				to, began := address(app), time.Now()
				harness.Must(b, app.get(from, to))
				times = append(times, time.Since(began).Seconds()*1000)
				time.Sleep(50 * time.Millisecond)
			}
			sleepAwaitNoPod(b, c)
		}
		slices.Sort(times)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(trafficMedian(times), "median-ms")
		b.ReportMetric(times[(len(times)*99+99)/100-1], "p99-ms")
	}
	b.Run("Service", func(b *testing.B) {
		measure(b, &host.Machine.Network, func(app sleeper) string {
			clusterIP, _ := trafficAddresses(b, c, app.name)
			return clusterIP
		})
	})
	b.Run("Ingress", func(b *testing.B) { measure(b, f.Lab.Network, func(sleeper) string { return host.IP }) })
}

// BenchmarkSleepers measures what MCN_BENCH_SLEEPERS (1,000) Deployments, each with a Service, add while they sleep: to
// the mcnd that ran their pods, to its containerd, and to an mcnd that starts with them. The aims are 20 MB, and no more
// CPU or writes. The kernel drops a program's own pages at will, so anonymous memory is given too.
func BenchmarkSleepers(b *testing.B) {
	// Go collects garbage every two minutes however idle it is, and the time that is watched takes that in.
	const settling, watch = 25 * time.Second, 2 * time.Minute
	f := harness.NewFarm(b, 1, "--cpus", "8", "--memory", "32Gi")
	host := f.Hosts[0]
	f.API(b).ImportStock(b)
	megabytes := func(program, field string) float64 {
		status := host.Run(b, "sh", "-c", "cat /proc/$(pgrep -x "+program+")/status")
		return benchNumber(b, field+`:\s*(\d+)`, status) * 1024 / 1e6
	}
	// A scrape of the metrics looks at every workload, so neither it nor the collection of its garbage is watched.
	index := func() float64 { return benchNumber(b, `(.+)`, farmMetric(host, "mcn_ledger_index")) }
	cpuSeconds := func() (sum float64) {
		for thread := range strings.Lines(host.Run(b, "sh", "-c", fmt.Sprintf("cat /proc/%d/task/*/schedstat", host.Daemon.PID))) {
			sum += benchNumber(b, `^(\d+)`, thread) / 1e9
		}
		return sum
	}
	type reading struct{ resident, anonymous, containerd, cpuPercent, writes float64 }
	idle := func() (r reading) {
		time.Sleep(settling / 5)
		written := index()
		time.Sleep(settling)
		r.resident, r.anonymous = megabytes("mcnd", "VmRSS"), megabytes("mcnd", "RssAnon")
		r.containerd = megabytes("mcnd-containerd", "RssAnon")
		spent := cpuSeconds()
		time.Sleep(watch)
		r.cpuPercent = (cpuSeconds() - spent) / watch.Seconds() * 100
		r.writes = index() - written
		return r
	}
	// This leaves out the garbage of importing images.
	host.Restart(b)
	without := idle()
	sleepApply(b, f.API(b), sleepBenchSize(b, "1000"), sleeper.deployment)
	with := idle()
	host.Restart(b)
	time.Sleep(settling)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(with.resident-without.resident, "MB-added")
	b.ReportMetric(with.anonymous-without.anonymous, "anonymous-MB-added")
	b.ReportMetric(with.containerd-without.containerd, "containerd-anonymous-MB-added")
	b.ReportMetric(megabytes("mcnd", "VmRSS")-without.resident, "MB-added-after-restart")
	b.ReportMetric(without.cpuPercent, "%CPU-without")
	b.ReportMetric(with.cpuPercent, "%CPU-with")
	b.ReportMetric(with.writes, "writes")
}
