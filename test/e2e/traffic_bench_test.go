package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/micro-cloud-node/mcn/test/harness"
)

func trafficMedian(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// BenchmarkTrafficPowerCut measures how long requests fail after the leading MCN loses power. The aim is 8 s.
func BenchmarkTrafficPowerCut(b *testing.B) {
	var seconds []float64
	for b.Loop() {
		seconds = append(seconds, newTrafficHosts(b).cutPower(b).Seconds())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slices.Max(seconds), "s-of-failures")
}

func trafficBenchFarm(b *testing.B) (*harness.Farm, *harness.Client) {
	f := harness.NewFarm(b, 2)
	c := f.API(b)
	c.ImportStock(b)
	c.Apply(b, trafficServer("one", "h1", 8080)+trafficServer("two", "h2", 8080)+trafficService("web", ""))
	c.AwaitPods(b, "app=web", 2)
	return f, c
}

func trafficSelect(b *testing.B, c *harness.Client, pod string) {
	_, err := c.Clientset.CoreV1().Services(c.Namespace).Patch(b.Context(), "web", types.MergePatchType,
		[]byte(`{"spec":{"selector":{"name":"`+pod+`"}}}`), metav1.PatchOptions{})
	harness.Must(b, err)
}

// BenchmarkTrafficServiceAgainstPod runs wrk against a pod and its Service in turn. The aim is a ratio of 0.95.
func BenchmarkTrafficServiceAgainstPod(b *testing.B) {
	f, c := trafficBenchFarm(b)
	host := f.Hosts[0]
	trafficSelect(b, c, "one")
	service, _ := trafficAddresses(b, c, "web")
	pod := trafficPod(b, c, "one").Status.PodIP + ":8080"
	trafficAwaitAnswers(b, &host.Machine.Network, service, "one")
	rate := func(address string) float64 {
		output := host.Run(b, "wrk", "-t1", "-c16", "-d1s", "http://"+address)
		figure := regexp.MustCompile(`Requests/sec:\s+(\S+)`).FindStringSubmatch(output)
		if figure == nil || strings.Contains(output, "errors") || strings.Contains(output, "Non-2xx") {
			b.Fatal(output)
		}
		perSecond, err := strconv.ParseFloat(figure[1], 64)
		harness.Must(b, err)
		return perSecond
	}
	var direct, proxied, ratios []float64
	for b.Loop() {
		for range 9 {
			d, p := rate(pod), rate(service)
			direct, proxied, ratios = append(direct, d), append(proxied, p), append(ratios, p/d)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(trafficMedian(direct), "pod-req/s")
	b.ReportMetric(trafficMedian(proxied), "service-req/s")
	b.ReportMetric(trafficMedian(ratios), "service/pod")
}

// BenchmarkTrafficChangeAmong2000Services measures from the API call that changes one Service's endpoint
// to the first answer of the new one, on an MCN that does not lead. The aim is 50 ms.
func BenchmarkTrafficChangeAmong2000Services(b *testing.B) {
	f, c := trafficBenchFarm(b)
	var creating errgroup.Group
	creating.SetLimit(4)
	for i := range 2000 {
		creating.Go(func() error {
			_, err := c.Clientset.CoreV1().Services(c.Namespace).Create(b.Context(), &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("other-", i)},
				Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromString("main")}}},
			}, metav1.CreateOptions{})
			return err
		})
	}
	harness.Must(b, creating.Wait())
	from := &f.Hosts[1].Machine.Network
	service, _ := trafficAddresses(b, c, "web")
	trafficSelect(b, c, "two")
	trafficAwaitAnswers(b, from, service, "two")
	var times []float64
	for b.Loop() {
		for _, pod := range slices.Repeat([]string{"one", "two"}, 10) {
			// The last change's after-work, such as clearing UDP flows, is not part of this one.
			time.Sleep(250 * time.Millisecond)
			began := time.Now()
			trafficSelect(b, c, pod)
			for got := ""; got != pod; {
				var err error
				got, err = harness.Get(from, "http://"+service)
				harness.Must(b, errors.Join(err, harness.Expect(time.Since(began) < harness.Patience, "%s still answers", got)))
			}
			times = append(times, time.Since(began).Seconds()*1000)
			trafficAwaitAnswers(b, from, service, pod)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(trafficMedian(times), "median-ms")
	b.ReportMetric(slices.Max(times), "worst-ms")
}
