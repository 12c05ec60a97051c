// Package serve is the work of mcnd-edge: it serves DNS and Ingresses on the sockets that mcnd gives it, from the last
// state that mcnd gave it. It links no Kubernetes type, and keeps nothing on disk.
package serve

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/micro-cloud-node/mcn/lb/dns/server"
	"github.com/micro-cloud-node/mcn/lb/edge/control"
	"github.com/micro-cloud-node/mcn/lb/edge/proxyproto"
	"github.com/micro-cloud-node/mcn/lb/ingress/gateway"
)

const (
	// firstRequestLimit ends a process whose mcnd ended just after starting it.
	firstRequestLimit = time.Minute
	acceptPause       = 100 * time.Millisecond
)

var errRetiring = errors.New("this mcnd-edge is retiring")

// edge is the state of the process.
type edge struct {
	notices notices
	trust   atomic.Pointer[proxyproto.Trust]
	// working counts what must finish before the process ends.
	working sync.WaitGroup

	mu      sync.Mutex
	hello   control.Hello
	sockets control.Sockets
	dns     *server.Server
	// stopDNS is nil while DNS is not served, and ingress while Ingresses are not.
	stopDNS context.CancelFunc
	ingress *ingress
	// retired is the gateway that finishes its requests once the process has been replaced.
	retired *gateway.Gateway
}

// Run takes mcnd's connections until ctx ends. It then leaves the sockets to whoever else has them, and returns once
// the requests under way have finished.
func Run(ctx context.Context, listener *net.UnixListener) {
	e := &edge{notices: newNotices(), sockets: control.Sockets{}}
	e.trust.Store(&proxyproto.Trust{})
	ctx, retire := context.WithCancel(ctx)
	defer retire()
	unused := time.AfterFunc(firstRequestLimit, retire)
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(acceptPause) // out of descriptors, most likely
				continue
			}
			go e.converse(&control.Conn{UnixConn: conn}, func() { unused.Stop() })
		}
	}()
	<-ctx.Done()
	e.mu.Lock()
	e.hello.Retiring = true
	_ = e.useSockets(nil) // only opening can fail
	e.mu.Unlock()
	e.working.Wait()
}

// converse serves one connection until it ends.
func (e *edge) converse(conn *control.Conn, used func()) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	e.mu.Lock()
	// The first message fits the socket's buffer, so a stalled mcnd cannot keep the lock held.
	err := conn.Send(control.Message{Hello: &e.hello}, e.sockets)
	e.mu.Unlock()
	var telling sync.Once
	for err == nil {
		message, sockets, failure := conn.Receive()
		if failure != nil || message.Request == nil {
			sockets.Close()
			return
		}
		if message.Request.Setup != nil {
			used()
		}
		if message.Request.Setup != nil || message.Request.Farewell != nil {
			telling.Do(func() { go e.notices.sendAll(ctx, conn) })
		}
		reply := e.answer(message.Request, sockets)
		err = conn.Send(control.Message{Reply: &reply}, nil)
	}
}

func (e *edge) answer(request *control.Request, sockets control.Sockets) (reply control.Reply) {
	defer sockets.Close()
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.apply(request, sockets); err != nil {
		reply.Error = err.Error()
	}
	if request.Metrics && e.ingress != nil {
		var text strings.Builder
		e.ingress.gateway.WriteMetrics(&text)
		reply.Metrics = text.String()
	}
	return reply
}

// apply serves new sockets last, so that nothing is answered from a part of the state.
func (e *edge) apply(request *control.Request, sockets control.Sockets) error {
	if request.Farewell != nil {
		e.endHold(request.Farewell)
		return nil
	}
	if e.hello.Retiring {
		return errRetiring
	}
	if request.Setup != nil && e.dns == nil {
		e.hello.Setup = *request.Setup
		e.dns = server.New(request.Setup.DNS)
	}
	if request.Zone != nil {
		e.dns.Apply(*request.Zone)
	}
	if request.Trust != nil {
		e.trust.Store(request.Trust)
	}
	if request.Table != nil && e.ingress == nil {
		e.ingress = newIngress(e.notices.logger(e.hello.Setup.LogLevel), e.hello.Setup.AccessLogDir, e.notices.wake)
	}
	if request.Endpoints != nil {
		e.ingress.gateway.SetEndpoints(*request.Endpoints)
	}
	if request.Table != nil {
		e.ingress.gateway.SetTable(*request.Table)
	}
	if request.Revision != 0 {
		e.hello.Revision = request.Revision
	}
	if request.NewSockets {
		return e.useSockets(sockets)
	}
	return nil
}

// endHold may come before the signal that retires the process.
func (e *edge) endHold(news *control.Farewell) {
	holder := e.retired
	if e.ingress != nil {
		holder = e.ingress.gateway
	}
	if holder != nil && news.Woken != nil {
		holder.EndHold(*news.Woken, news.Addresses)
	}
}
