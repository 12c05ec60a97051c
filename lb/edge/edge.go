// Package edge keeps mcnd-edge running and up to date. That companion serves DNS and Ingresses, and outlives mcnd.
//
// Both processes hold the listening sockets, and each gets them from the other after a restart. So whichever of the
// two ends or is replaced, new connections and queries wait in the kernel, and none is refused.
package edge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/lb/edge/control"
	"github.com/micro-cloud-node/mcn/lb/endpoints"
	"github.com/micro-cloud-node/mcn/lb/ingress"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store"
	"github.com/micro-cloud-node/mcn/mcn/sys/backoff"
	"github.com/micro-cloud-node/mcn/mcn/sys/companion"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const (
	// DefaultDir holds the processes' control sockets.
	DefaultDir    = "/run/mcn/edge"
	companionName = "edge"

	// linger is how long the process stays when nothing needs it, so that a stream of short pods does not restart it.
	linger     = 10 * time.Second
	pingPeriod = 3 * time.Second
	// shortestLife keeps a process that crashes at once from being restarted in a tight loop.
	shortestLife = 250 * time.Millisecond
	// toleratedFailures is how many tries in a row may fail before the Node is told.
	toleratedFailures = 3
)

var (
	retry     = backoff.Policy{First: 20 * time.Millisecond, Max: 5 * time.Second}
	portRetry = backoff.Policy{First: 100 * time.Millisecond, Max: 5 * time.Second}
)

// Proxy is the pod proxy. The edge is given its endpoints, so that the two agree on which pods get traffic.
type Proxy interface {
	ingress.Endpoints
	// Services returns them all, and a channel that is closed when they may have changed.
	Services() (endpoints.Services, <-chan struct{})
	// AwaitProgrammed returns once the proxy has followed the store to a revision.
	AwaitProgrammed(ctx context.Context, revision uint64) error
}

// Config is what a Supervisor needs.
type Config struct {
	NodeName   string
	Dir        string
	DNSAddress netip.AddrPort
	Setup      control.Setup
	// Blocked are the ranges that no backend of an Ingress may be in.
	Blocked []netip.Prefix
	Store   *store.Store
	// Synced is closed once the store has caught up with a leader.
	Synced <-chan struct{}
	Proxy  Proxy
	// Wake asks for the pods behind a sleeping port, for the ingress. It must not wait.
	Wake func(sleeping.Port)
	Log  *slog.Logger
}

// Supervisor is mcnd's side of the edge.
type Supervisor struct {
	config Config
	// askers brings Run the channels to close once the process has the present state.
	askers chan chan struct{}
	// current is the process that is fed, or nil.
	current atomic.Pointer[process]

	// The rest belongs to Run.
	feed    feed
	sockets control.Sockets
	// outgoing are the processes that serve until the current one does.
	outgoing []*process
	// since is when the current process was started or adopted, and ping tells when to ask whether it still works.
	since time.Time
	ping  <-chan time.Time
	// doorbell is set while there is no process.
	doorbell *doorbell
	// needed says that there is a pod or an Ingress, and idleUntil is when the process ends without one.
	needed    bool
	idleUntil time.Time
	ports     ports
}

// New starts nothing.
func New(config Config) *Supervisor {
	return &Supervisor{config: config, askers: make(chan chan struct{}), sockets: control.Sockets{}}
}

// Run leaves the process running when it ends. It reports nil while the edge works, and otherwise why it does not.
func (s *Supervisor) Run(ctx context.Context, report func(error)) error {
	defer s.letGo()
	if err := s.adopt(ctx); err != nil {
		report(err)
		return err
	}
	var asker chan struct{}
	for failures := 0; ctx.Err() == nil; {
		// In this order the view has every Service that the proxy has. A backend is resolved only when the proxy's changes.
		services, moved := s.config.Proxy.Services()
		view, changed := s.config.Store.Watch()
		err := s.step(ctx, view, services)
		if asker != nil {
			close(asker)
			asker = nil
		}
		if err == nil {
			failures = 0
			report(nil)
			asker = s.rest(ctx, changed, moved)
		} else if ctx.Err() == nil {
			failures++
			s.complain(err, failures, report)
			wait.Sleep(ctx, retry.After(failures))
		}
	}
	return nil
}

func (s *Supervisor) complain(err error, failures int, report func(error)) {
	said := takeComplaint(s.config.Dir)
	if failures <= toleratedFailures {
		s.config.Log.Warn("DNS and the ingress are not up to date", "error", err, "output", said)
	} else {
		report(err)
	}
}

func (s *Supervisor) use(p *process) {
	s.current.Store(p)
	s.since = time.Now()
	s.ping = time.After(pingPeriod)
	s.feed = feed{config: &s.config}
}

// step brings the sockets and the process in line with a view.
func (s *Supervisor) step(ctx context.Context, view *state.View, services endpoints.Services) error {
	if err := s.hold(s.dnsSockets()); err != nil {
		return fmt.Errorf("serve DNS: %w", err)
	}
	hasIngress := s.tendPorts(ctx, view)
	needed := hasIngress || hasPod(view, s.config.NodeName)
	if s.needed && !needed {
		s.idleUntil = time.Now().Add(linger)
	}
	s.needed = needed
	if !needed && !time.Now().Before(s.idleUntil) {
		return s.standBy(ctx)
	}
	s.closeDoorbell()
	if err := s.update(ctx, view, services); err != nil {
		// An mcnd that is stopping starts no other process, so this one must go on.
		if ctx.Err() == nil {
			s.demote(ctx)
		}
		return fmt.Errorf("mcnd-edge, which serves DNS and Ingresses: %w", err)
	}
	s.retireOutgoing(ctx)
	return nil
}

func hasPod(view *state.View, nodeName string) bool {
	for entry := range view.OnNode(view.Schema().TypeOf(&corev1.Pod{}), nodeName) {
		if !lookup.PodFinished(entry.Object().(*corev1.Pod)) {
			return true
		}
	}
	return false
}

// standBy ends the process. A query from the host itself starts another.
func (s *Supervisor) standBy(ctx context.Context) (err error) {
	s.demote(ctx)
	s.retireOutgoing(ctx)
	if s.doorbell == nil {
		s.doorbell, err = newDoorbell(s.sockets)
	}
	return err
}

func (s *Supervisor) update(ctx context.Context, view *state.View, services endpoints.Services) error {
	if s.current.Load() == nil {
		program, err := companion.Path(companionName)
		if err != nil {
			return err
		}
		started, err := start(ctx, program, s.config.Dir, s.notice)
		if err != nil {
			return err
		}
		s.use(started)
	}
	request := s.feed.next(view, services, s.sockets)
	if request == nil {
		return nil
	}
	var sockets control.Sockets
	if request.NewSockets {
		sockets = s.sockets
	}
	ticks := answerTicks
	if request.Setup != nil || request.Table != nil {
		ticks = startTicks
	}
	_, err := s.current.Load().ask(ctx, *request, sockets, ticks)
	return err
}

// rest waits for a reason to take another step. It returns the channel of one who asked for that step, if any.
func (s *Supervisor) rest(ctx context.Context, changed, moved <-chan struct{}) (asker chan struct{}) {
	var ended, rung <-chan struct{}
	var ping, idle <-chan time.Time
	p := s.current.Load()
	if p == nil {
		rung = s.doorbell.rung
	} else {
		ended = p.ended
		ping = s.ping
	}
	if p != nil && !s.needed {
		idle = time.After(time.Until(s.idleUntil))
	}
	var err error
	select {
	case <-ctx.Done():
	case <-changed:
	case <-moved:
	case <-idle:
	case <-s.ports.retry:
		s.ports.retry = nil
	case asker = <-s.askers:
	case <-rung:
		s.idleUntil = time.Now().Add(linger)
	case <-ended:
		err = errEnded
	case <-ping:
		s.ping = time.After(pingPeriod)
		_, err = p.ask(ctx, control.Request{}, nil, answerTicks)
	}
	if err != nil && ctx.Err() == nil {
		s.config.Log.Warn("mcnd-edge is started anew", "error", err, "output", takeComplaint(s.config.Dir))
		s.demote(ctx)
		wait.Sleep(ctx, shortestLife-time.Since(s.since))
	}
	return asker
}

// demote stops feeding the current process. If it still serves, it goes on until another does.
func (s *Supervisor) demote(ctx context.Context) {
	p := s.current.Swap(nil)
	if p == nil {
		return
	}
	// One that failed to take a whole state has nothing to serve, and tries that keep failing must not pile up.
	if len(s.outgoing) > 0 {
		s.retire(ctx, p)
	} else {
		s.outgoing = []*process{p}
	}
	s.feed = feed{}
}

func (s *Supervisor) retireOutgoing(ctx context.Context) {
	for _, p := range s.outgoing {
		s.retire(ctx, p)
	}
	s.outgoing = nil
}

func (s *Supervisor) closeDoorbell() {
	if s.doorbell != nil {
		s.doorbell.close()
		s.doorbell = nil
	}
}

func (s *Supervisor) letGo() {
	if p := s.current.Swap(nil); p != nil {
		p.disconnect()
	}
	for _, p := range s.outgoing {
		p.disconnect()
	}
	s.outgoing = nil
	s.closeDoorbell()
	s.sockets.Close()
	s.ports.warning.Wait()
	s.ports = ports{}
}

func (s *Supervisor) notice(notice control.Notice) {
	if port := notice.Wake; port != nil {
		s.config.Wake(sleeping.Port{Namespace: port.Namespace, Service: port.Service, Name: port.PortName})
	}
	if notice.Log != "" {
		s.config.Log.Log(context.Background(), notice.Level, "mcnd-edge: "+notice.Log)
	}
}

// AwaitCurrent returns once the edge has what the pod proxy had at the call.
func (s *Supervisor) AwaitCurrent(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case s.askers <- done:
		if wait.For(ctx, done) {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.Join(errors.New("mcnd-edge has not confirmed it"), context.Cause(ctx))
}

// WriteMetrics writes the ingress's, in Prometheus' text format.
func (s *Supervisor) WriteMetrics(w io.Writer) {
	if p := s.current.Load(); p != nil {
		reply, _ := p.ask(context.Background(), control.Request{Metrics: true}, nil, answerTicks) // Run sees a failure too
		_, _ = io.WriteString(w, reply.Metrics)
	}
}
