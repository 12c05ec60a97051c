package gateway

import (
	"sync/atomic"
	"time"

	"github.com/micro-cloud-node/mcn/lb/ingress/routing"
)

const (
	// holdLimit is how long a request waits for a sleeping backend.
	holdLimit = 2 * time.Minute
	// maxHeld bounds the requests that wait, and maxHeldForOne those for one backend. Their bodies are not read meanwhile.
	maxHeld       = 2048
	maxHeldForOne = 512
	// remindPeriod is how often a wake is asked for again, as mcnd or the farm's leader may have been away.
	remindPeriod = time.Second
)

// sleep is the state of a pool that has no pod, and whose Service wakes on request.
type sleep struct {
	port routing.ServicePort
	// ended is closed when the pool is replaced.
	ended chan struct{}
	// asked is when a wake was last asked for.
	asked atomic.Pointer[time.Time]
}

// hold keeps a request while its backend sleeps, and returns nil if that came to an end in time.
// Only a request that has passed its Ingress's guards gets this far.
func (x *exchange) hold(b *backend) error {
	g := x.from.g
	all, own := g.held.Add(1), b.held.Add(1)
	defer g.held.Add(-1)
	defer b.held.Add(-1)
	if all > maxHeld || own > maxHeldForOne {
		return errNoPod
	}
	remind := time.NewTicker(remindPeriod / 2)
	defer remind.Stop()
	for began := time.Now(); time.Since(began) < holdLimit; {
		s := b.pool.Load().sleep
		if s == nil {
			return nil
		}
		s.ask(g.config.Wake)
		select {
		case <-s.ended:
		case <-remind.C:
		case <-x.ctx.Done():
			return x.ctx.Err()
		}
	}
	return errNoPod
}

func (s *sleep) ask(wake func(routing.ServicePort)) {
	last, now := s.asked.Load(), time.Now()
	if last != nil && now.Sub(*last) < remindPeriod {
		return
	}
	first := s.asked.CompareAndSwap(last, &now)
	if first {
		wake(s.port)
	}
}

// EndHold sends the requests that are held for a port to some addresses. It works during Shutdown too.
func (g *Gateway) EndHold(port routing.ServicePort, addresses []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range g.backends {
		if p := b.pool.Load(); p.sleep != nil && p.sleep.port == port {
			g.renew(b, routing.Backend{Addresses: addresses, HTTP2: p.http2})
		}
	}
}

// RefuseHeld answers every held request with a 503, for when no one will tell of their pods.
func (g *Gateway) RefuseHeld() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range g.backends {
		if b.pool.Load().sleep != nil {
			g.renew(b, routing.Backend{})
		}
	}
}
