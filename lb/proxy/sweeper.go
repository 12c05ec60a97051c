package proxy

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/micro-cloud-node/mcn/lb/proxy/conntrack"
)

// sweeper clears stale flows. A sweep walks all of the kernel's connections, so it is done beside the loop that
// changes the rules. That loop tells of each change before it makes it, so that a sweep under way spares the new routes' flows.
type sweeper struct {
	// due holds a signal when a sweep is called for.
	due chan struct{}

	mu sync.Mutex
	// turn counts the changes. Each thing to sweep for has the turn of the last one that named it, and whole is zero for none.
	turn, whole uint64
	udp         map[netip.AddrPort]doubt
	lost        map[netip.Prefix]uint64
	made        progress
}

// doubt is a destination whose flows are stale unless they lead to one of its targets.
type doubt struct {
	targets []netip.AddrPort
	turn    uint64
}

// progress is the last change that the kernel has, and the store's revision that goes with it.
type progress struct{ turn, revision uint64 }

func newSweeper() *sweeper {
	return &sweeper{due: make(chan struct{}, 1), udp: map[netip.AddrPort]doubt{}, lost: map[netip.Prefix]uint64{}}
}

// expect is told what a change is going to leave stale, and all the ranges that are then live.
func (s *sweeper) expect(stale staleFlows, live []netip.Prefix) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn++
	if stale.whole {
		s.whole, s.udp = s.turn, map[netip.AddrPort]doubt{}
	}
	for destination, targets := range stale.udp {
		s.udp[destination] = doubt{targets, s.turn}
	}
	for _, subnet := range stale.lost {
		s.lost[subnet] = s.turn
	}
	maps.DeleteFunc(s.lost, func(subnet netip.Prefix, _ uint64) bool { return slices.Contains(live, subnet) })
}

// request calls for a sweep, once the kernel has all the changes that were expected.
func (s *sweeper) request(revision uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made = progress{s.turn, revision}
	select {
	case s.due <- struct{}{}:
	default:
	}
}

// sweep returns the revision that it swept for. After an error the next one does its work again. Forget is conntrack.Forget.
func (s *sweeper) sweep(forget func(conntrack.Class, func(conntrack.Flow) bool) error) (revision uint64, err error) {
	s.mu.Lock()
	made, udp, lost := s.made, len(s.udp) > 0, len(s.lost) > 0
	s.mu.Unlock()
	if udp {
		err = forget(conntrack.Class{Protocol: unix.IPPROTO_UDP}, s.stale)
	}
	if lost {
		err = errors.Join(err, forget(conntrack.Class{Mark: markProxied}, s.stale))
	}
	if err != nil {
		return made.revision, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.whole <= made.turn {
		s.whole = 0
	}
	maps.DeleteFunc(s.udp, func(_ netip.AddrPort, d doubt) bool { return d.turn <= made.turn })
	maps.DeleteFunc(s.lost, func(_ netip.Prefix, turn uint64) bool { return turn <= made.turn })
	return made.revision, nil
}

func (s *sweeper) stale(flow conntrack.Flow) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	proxied := flow.Mark&markProxied != 0
	for subnet := range s.lost {
		if proxied && subnet.Contains(flow.Target.Addr()) {
			return true
		}
	}
	d, changed := s.udp[flow.Destination]
	return flow.Protocol == unix.IPPROTO_UDP && (changed || (proxied && s.whole != 0)) && !slices.Contains(d.targets, flow.Target)
}
