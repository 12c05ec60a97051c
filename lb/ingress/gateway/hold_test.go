package gateway

import (
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/micro-cloud-node/mcn/lb/ingress/routing"
)

// holdOne returns a gateway that holds a request, and the connection on which the answer will come.
func holdOne(t *testing.T) (*Gateway, net.Conn) {
	port := routing.ServicePort{Namespace: "default", Service: "shop"}
	g := New(Config{Log: slog.New(slog.DiscardHandler), Wake: func(routing.ServicePort) {}})
	g.SetEndpoints(routing.Endpoints{Backends: map[string]routing.Backend{"shop": {Sleeper: &port}}})
	g.SetTable(routing.Table{
		Fallback:  &routing.Route{Ingress: "default/shop", Backend: "shop"},
		Ingresses: map[string]*routing.Policy{"default/shop": {}},
		Backends:  map[string]routing.ServicePort{"shop": port},
	})
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	g.welcome(far, false)
	if _, err := io.WriteString(near, "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	if held := g.held.Load(); held != 1 {
		t.Fatalf("%d requests are held", held)
	}
	return g, near
}

func TestAHeldRequestWaitsOutItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, conn := holdOne(t)
		answer, err := io.ReadAll(conn)
		if !strings.HasPrefix(string(answer), "HTTP/1.1 503") || time.Since(began) < holdLimit {
			t.Errorf("after %s it got %q, %v", time.Since(began), answer, err)
		}
	})
}

func TestAGatewayThatShutsDownHoldsARequestUntilItIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		g, conn := holdOne(t)
		ended := make(chan error)
		go func() { ended <- g.Shutdown(t.Context()) }()
		time.Sleep(holdLimit / 2)
		g.EndHold(routing.ServicePort{Namespace: "default", Service: "other"}, nil)
		synctest.Wait()
		if g.held.Load() != 1 {
			t.Error("the request is no longer held")
		}
		g.RefuseHeld()
		answer, err := io.ReadAll(conn)
		if !strings.HasPrefix(string(answer), "HTTP/1.1 503") || time.Since(began) >= holdLimit {
			t.Errorf("after %s it got %q, %v", time.Since(began), answer, err)
		}
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
}
