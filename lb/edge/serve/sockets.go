package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/micro-cloud-node/mcn/lb/edge/control"
	"github.com/micro-cloud-node/mcn/lb/edge/proxyproto"
	"github.com/micro-cloud-node/mcn/lb/ingress/gateway"
	"github.com/micro-cloud-node/mcn/lb/ingress/routing"
)

const (
	// retireLimit is how long downloads and WebSockets may go on in a process that has been replaced.
	retireLimit = 24 * time.Hour
	// closeLimit is how long they may once the ingress has nothing to serve.
	closeLimit = 3 * time.Second
)

// ingress is a gateway, from its first table until its ports are closed.
type ingress struct {
	gateway *gateway.Gateway
	// listeners is empty until it serves.
	listeners []net.Listener
	accepting sync.WaitGroup
}

func newIngress(log *slog.Logger, accessLogDir string, wake func(routing.ServicePort)) *ingress {
	return &ingress{gateway: gateway.New(gateway.Config{Log: log, AccessLogDir: accessLogDir, Wake: wake})}
}

// useSockets serves a set of sockets and no others. It takes what it needs out of the set.
func (e *edge) useSockets(wanted control.Sockets) error {
	for name := range e.sockets {
		if _, stays := wanted[name]; !stays {
			e.sockets.Drop(name)
		}
	}
	e.sockets.Take(wanted)
	byRole := map[control.Role]int{}
	for name, fd := range e.sockets {
		byRole[name.Role] = fd
	}
	return errors.Join(e.switchDNS(byRole), e.switchIngress(byRole))
}

func (e *edge) switchDNS(sockets map[control.Role]int) error {
	_, wanted := sockets[control.RoleDNSDatagrams]
	if !wanted && e.stopDNS != nil {
		e.stopDNS()
		e.stopDNS = nil
	}
	if !wanted || e.stopDNS != nil {
		return nil
	}
	datagrams, err := open(sockets[control.RoleDNSDatagrams], net.FilePacketConn)
	if err != nil {
		return err
	}
	streams, err := open(sockets[control.RoleDNSStreams], net.FileListener)
	if err != nil {
		return errors.Join(err, datagrams.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	e.stopDNS = stop
	e.working.Go(func() { e.dns.ServeUDP(ctx, datagrams.(*net.UDPConn)) })
	e.working.Go(func() { e.dns.ServeTCP(ctx, streams) })
	return nil
}

func (e *edge) switchIngress(sockets map[control.Role]int) error {
	_, wanted := sockets[control.RoleHTTP]
	if !wanted && e.ingress != nil {
		e.closeIngress()
	}
	if !wanted || len(e.ingress.listeners) > 0 {
		return nil
	}
	g := e.ingress.gateway
	for role, serve := range map[control.Role]func(net.Listener) error{control.RoleHTTP: g.Serve, control.RoleHTTPS: g.ServeTLS} {
		tcp, err := open(sockets[role], net.FileListener)
		if err != nil {
			return err
		}
		e.ingress.listeners = append(e.ingress.listeners, tcp)
		trust := func() proxyproto.Trust { return *e.trust.Load() }
		e.ingress.accepting.Go(func() {
			err := serve(proxyproto.Listener{TCPListener: tcp.(*net.TCPListener), Trust: trust})
			if err != nil && !errors.Is(err, net.ErrClosed) {
				// Connections would wait on the socket for ever. mcnd starts another process, and logs this.
				panic(fmt.Errorf("serve %s: %w", role, err))
			}
		})
	}
	return nil
}

// closeIngress has let go of the ports when it returns.
func (e *edge) closeIngress() {
	closing, limit := e.ingress, closeLimit
	if e.hello.Retiring {
		limit = retireLimit
		e.retired = closing.gateway
	} else {
		closing.gateway.RefuseHeld()
	}
	e.ingress = nil
	for _, listener := range closing.listeners {
		_ = listener.Close()
	}
	e.working.Go(func() {
		// A connection that was accepted just now must be known to the gateway before that counts what is under way.
		closing.accepting.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		_ = closing.gateway.Shutdown(ctx) // it has cut what was left
	})
}

// open makes a copy of a socket that Go's poller serves.
func open[T any](fd int, as func(*os.File) (T, error)) (socket T, err error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return socket, fmt.Errorf("copy a socket: %w", err)
	}
	file := os.NewFile(uintptr(copied), "socket")
	defer file.Close()
	return as(file)
}
