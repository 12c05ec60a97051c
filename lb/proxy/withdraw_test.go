package proxy

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store/storetest"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// peers hands each request to the proxy of the member that it names.
type peers map[string]*Proxy

func (p peers) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p[r.URL.Host].ServeProgrammed(recorder, r)
	return recorder.Result(), r.Context().Err()
}

// oneConnection is a pod with one connection. It reads the request at one set time, and closes at another.
type oneConnection struct{ read, closed time.Time }

func (c oneConnection) OpenConnections(*corev1.Pod, []uint16) (open, unread int, err error) {
	if time.Now().Before(c.closed) {
		open = 1
	}
	if time.Now().Before(c.read) {
		unread = 1
	}
	return open, unread, nil
}

func TestWithdrawWaitsAsLongAsItMust(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		app                         string
		grace                       int64
		peerLag, read, closed, want time.Duration
		fails                       bool
	}{
		"in no Service":      {"other", 30, never, 0, never, 0, false},
		"idle":               {"web", 30, 0, 0, 0, 0, false},
		"a slow peer":        {"web", 30, time.Second, 0, 0, time.Second, false},
		"a request":          {"web", 30, 0, 0, 300 * time.Millisecond, 300 * time.Millisecond, false},
		"a kept connection":  {"web", 30, 0, 0, never, connectionsLimit, false},
		"a busy server":      {"web", 30, 0, 4 * time.Second, never, 4 * time.Second, false},
		"a stuck server":     {"web", 300, 0, never, never, backlogLimit, false},
		"a silent peer":      {"web", 30, never, 0, 0, proxiesLimit, true},
		"a short grace time": {"web", 2, never, 0, never, time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pod := readyPod("pod", "a", "10.64.0.2")
				pod.Labels["app"], pod.DeletionGracePeriodSeconds = c.app, &c.grace
				// The lost member has no proxy, so asking it would panic.
				s, _ := storetest.New(t, pod, webService(), node("a", corev1.ConditionTrue),
					node("b", corev1.ConditionTrue), node("c", corev1.ConditionUnknown),
					member("a", "192.0.2.1", "10.64.0.0/24"), member("b", "192.0.2.2", "10.64.1.0/24"),
					member("c", "192.0.2.3", "10.64.2.0/24"))
				began, peer := time.Now(), New(Config{})
				own := New(Config{
					NodeName: "a",
					Store:    s,
					Peers:    peers{"id-b": peer},
					Pods:     oneConnection{began.Add(c.read), began.Add(c.closed)},
				})
				own.programmed.Advance(s.View().Revision())
				defer time.AfterFunc(c.peerLag, func() { peer.programmed.Advance(s.View().Revision()) }).Stop()

				err := own.Withdraw(t.Context(), pod)
				if took := time.Since(began); took != c.want || (err != nil) != c.fails ||
					(c.fails && !strings.Contains(err.Error(), "proxy of b")) {
					t.Errorf("it took %s, want %s; error: %v", took, c.want, err)
				}
			})
		})
	}
}

func TestEndpointsAndHealthCheckFollowTheRules(t *testing.T) {
	r := newRig(t)
	defer r.loop(func(ctx context.Context, report func(error)) error {
		report(nil)
		return r.proxy.ServeHealthChecks(ctx)
	})()
	expect := func(endpoints string, status int) {
		t.Helper()
		if got, _ := r.proxy.Endpoints("default", "web", "tcp"); fmt.Sprint(got) != endpoints {
			t.Errorf("endpoints: got %v, want %s", got, endpoints)
		}
		poll.Until(t, fmt.Sprint("the health check answers ", status), func() bool {
			response, err := http.Get("http://127.0.0.1:30999/healthz")
			if err != nil {
				return status == 0
			}
			return response.Body.Close() == nil && response.StatusCode == status
		})
	}
	service := webService()
	service.Spec.HealthCheckNodePort = 30999
	r.put(service, node("b", corev1.ConditionTrue), readyPod("far", "b", "10.64.1.2"))
	expect("[10.64.1.2:8080]", http.StatusServiceUnavailable)
	r.put(readyPod("near", "a", "10.64.0.2"))
	expect("[10.64.0.2:8080 10.64.1.2:8080]", http.StatusOK)
	r.remove(service)
	expect("[]", 0)
}

// crowd adds Services that have a pod each.
func (r *rig) crowd(n int) {
	r.write(func(d *state.Draft) {
		for i := range n {
			name, service := fmt.Sprint("s", i), webService()
			service.Name = name
			service.Spec.ClusterIP = fmt.Sprintf("10.68.%d.%d", 1+i>>8, i&255)
			service.Spec.Selector["app"] = name
			service.Spec.Ports = service.Spec.Ports[:1]
			service.Spec.Ports[0].NodePort = 30100 + int32(i)
			pod := readyPod(name, "a", fmt.Sprintf("10.65.%d.%d", i>>8, i&255))
			pod.Labels["app"] = name
			d.Put(service, "test")
			d.Put(pod, "test")
		}
	})
}

func TestManyServicesFitOneTransaction(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	r.put(webService())
	r.crowd(2000)
	r.stop()
	r.stop = r.loop(r.proxy.Run)
	r.expect(r.host, "tcp", clusterIP+":80", "server")
	listing := r.sh(r.host, "nft list map ip mcn port-frontends")
	if got := strings.Count(listing, "tcp . ") + strings.Count(listing, "udp . "); got != 2002 {
		t.Errorf("%d node ports are programmed", got)
	}
}

// BenchmarkOneChangeAmong2000Services times the way from a commit to the kernel.
func BenchmarkOneChangeAmong2000Services(b *testing.B) {
	r := newRig(b)
	service := webService()
	service.Spec.Ports = service.Spec.Ports[:1]
	r.put(service)
	r.crowd(2000)
	for i := 0; b.Loop(); i++ {
		r.put(readyPod("pod", "a", fmt.Sprint("10.64.0.", 2+i%2)))
	}
}
