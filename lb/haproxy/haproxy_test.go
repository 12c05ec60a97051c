package haproxy

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/micro-cloud-node/mcn/lb/balancer"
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
