package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/micro-cloud-node/mcn/test/harness"
)

const ingressHAProxy = `
defaults
  mode http
  option forwardfor
  timeout connect 2s
  timeout client 30s
  timeout server 30s
listen web
  bind :8000
  http-reuse always
`

// BenchmarkIngressAgainstHAProxy has wrk call the same pods through each of the two on one MCN, in turns.
func BenchmarkIngressAgainstHAProxy(b *testing.B) {
	f := harness.NewFarm(b, 1)
	host, c := f.Hosts[0], f.API(b)
	c.ImportStock(b)
	c.Apply(b, ingressWeb+"---\n"+ingressTo("shop", "shop.test", "", ""))
	config := ingressHAProxy
	for _, pod := range c.AwaitPods(b, "app=web", 2) {
		config += fmt.Sprintf("  server %s %s:8080\n", pod.Name, pod.Status.PodIP)
	}
	host.WriteFile(b, "/etc/bench/haproxy.cfg", config, 0o644)
	host.Background(b, "haproxy", "-f", "/etc/bench/haproxy.cfg")
	ingressAwait(b, f, "http://shop.test", 200, nil)
	ingressAwait(b, f, "http://shop.test:8000", 200, nil)

	rate := func(port string) float64 {
		report := host.Run(b, "wrk", "-t1", "-c32", "-d2s", "-H", "Host: shop.test", "http://"+host.IP+":"+port+"/")
		if strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
			b.Fatalf("requests to port %s failed:\n%s", port, report)
		}
		perSecond, err := strconv.ParseFloat(regexp.MustCompile(`Requests/sec:\s*(\S+)`).FindStringSubmatch(report)[1], 64)
		harness.Must(b, err)
		return perSecond
	}
	const turns = 3
	var ingress, haproxy float64
	for b.Loop() {
		for range turns {
			ingress, haproxy = ingress+rate("80"), haproxy+rate("8000")
		}
	}
	b.ReportMetric(ingress/float64(turns*b.N), "ingress-req/s")
	b.ReportMetric(haproxy/float64(turns*b.N), "haproxy-req/s")
	b.ReportMetric(ingress/haproxy, "of-haproxy")
}
