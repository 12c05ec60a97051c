package haproxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/micro-cloud-node/mcn/lb/balancer"
	"github.com/micro-cloud-node/mcn/mcn/api"
)

func newBalancer(t *testing.T) *Balancer {
	t.Helper()
	dir, err := os.MkdirTemp("", "haproxy") // a test's own folder is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	b, err := New(Config{Dir: dir, Listen: netip.MustParseAddr("127.0.0.1")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
		_ = os.RemoveAll(dir)
	})
	return b
}

func TestACallerThatHangsUpLeavesOneHAProxy(t *testing.T) {
	b := newBalancer(t)
	converge := func(ctx context.Context) processes {
		t.Helper()
		if _, err := b.Converge(ctx, balancer.Wanted{}); err != nil {
			t.Fatal(err)
		}
		running, err := b.master.processes(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return running
	}
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	if first, second := converge(t.Context()), converge(gone); first.master != second.master {
		t.Errorf("HAProxy %d was started beside %d", second.master, first.master)
	}
}

func TestASilentHAProxyIsNotReplaced(t *testing.T) {
	b := newBalancer(t)
	silent, err := net.Listen("unix", b.master.socket())
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	go func() {
		for {
			conn, err := silent.Accept()
			if err != nil {
				return
			}
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	if observed, err := b.Converge(t.Context(), balancer.Wanted{}); err == nil {
		t.Errorf("it reported %+v", observed)
	}
	if _, err := os.Stat(b.master.configFile()); err == nil {
		t.Error("it wrote a configuration")
	}
}

func TestAKeptConnectionIsNotTiedToOnePod(t *testing.T) {
	type requestsKey struct{}
	mcn := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Context().Value(requestsKey{}).(*atomic.Int32).Add(1))
	}))
	mcn.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, requestsKey{}, new(atomic.Int32))
	}
	mcn.Start()
	defer mcn.Close()
	address := front(t, mcn, 0)
	// HAProxy takes a client that is slow to speak for one that does not speak HTTP, as any may be on a busy machine.
	var got string
	for range 5 {
		if got = postTwice(t, address); got == "11" {
			return
		}
	}
	t.Errorf("the requests' places on their connections to the MCN are %s", got)
}

// postTwice returns the answers to two requests on one connection.
func postTwice(t *testing.T, address netip.AddrPort) (answers string) {
	t.Helper()
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	reader := bufio.NewReader(conn)
	for range 2 {
		fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n")
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		answers += string(body)
	}
	return answers
}

// front publishes a server on loopback, behind a number of MCNs that refuse connections.
func front(t *testing.T, server *httptest.Server, refusing int) netip.AddrPort {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = free.Close()
	address, back := netip.MustParseAddrPort(free.Addr().String()), netip.MustParseAddrPort(server.Listener.Addr().String())
	listener := balancer.Listener{Name: "web", Protocol: "TCP", Port: address.Port(), TargetPort: back.Port()}
	for i := range refusing {
		listener.HealthPort = 1
		listener.Targets = append(listener.Targets, balancer.Target{Address: netip.AddrFrom4([4]byte{127, 0, 1, byte(i + 1)}), State: api.BalancerAttached})
	}
	listener.Targets = append(listener.Targets, balancer.Target{Address: back.Addr(), State: api.BalancerAttached})
	observed, err := newBalancer(t).Converge(t.Context(), balancer.Wanted{Listeners: []balancer.Listener{listener}})
	if err != nil || observed.Listeners[0].Error != "" {
		t.Fatal(observed, err)
	}
	return address
}

func TestTheOneMCNWithALocalPodIsFound(t *testing.T) {
	mcn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a") }))
	defer mcn.Close()
	if got := postTwice(t, front(t, mcn, 19)); got != "aa" {
		t.Errorf("got %q", got)
	}
}

func TestHeadersAsLargeAsTheIngressTakesPass(t *testing.T) {
	mcn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Set-Cookie", r.Header.Get("Cookie")) }))
	defer mcn.Close()
	url := "http://" + front(t, mcn, 0).String()
	// The first request makes the connection one of HTTP.
	for _, size := range []int{1, 60 << 10} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		request.Header.Set("Cookie", strings.Repeat("a", size))
		response, err := mcn.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if _ = response.Body.Close(); len(response.Header.Get("Set-Cookie")) != size {
			t.Errorf("a cookie of %d bytes got %s", size, response.Status)
		}
	}
}
