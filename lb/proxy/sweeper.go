package proxy

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/micro-cloud-node/mcn/lb/proxy/conntrack"
)

// staleFlows picks the tracked connections that would otherwise go on using a route that is no more.
// A UDP client keeps its entry alive by sending. A TCP client of a lost MCN would wait
// for minutes, where without its entry it is reset by its next packet.
type staleFlows struct {
	// udp holds the destinations whose route changed, with all their present targets.
	udp  map[netip.AddrPort][]netip.AddrPort
	lost []netip.Prefix
}

// findStale returns what some changes have left stale, which is incomplete if there is an error.
// Before is nil after the table was replaced.
func findStale(before, after *model, changes []rerouting, routes map[frontend]*route) (stale staleFlows, err error) {
	stale.udp = map[netip.AddrPort][]netip.AddrPort{}
	local := sync.OnceValue(func() (addresses []netip.Addr) {
		addresses, err = localAddresses()
		return addresses
	})
	for _, change := range changes {
		if change.protocol != unix.IPPROTO_UDP {
			continue
		}
		addresses := []netip.Addr{change.address}
		if !change.address.IsValid() {
			addresses = local()
		}
		for _, address := range addresses {
			f := frontend{address: address, protocol: change.protocol, port: change.port}
			if routes[f] == nil && !change.address.IsValid() {
				f.address = netip.Addr{}
			}
			stale.udp[netip.AddrPortFrom(address, f.port)] = allTargets(routes, f)
		}
	}
	for _, subnet := range after.lost {
		if before == nil || !slices.Contains(before.lost, subnet) {
			stale.lost = append(stale.lost, subnet)
		}
	}
	return stale, err
}

func allTargets(routes map[frontend]*route, f frontend) (targets []netip.AddrPort) {
	for _, f.inside = range []bool{true, false} {
		if r := routes[f]; r != nil {
			targets = append(targets, r.targets...)
		}
	}
	return targets
}

func localAddresses() (addresses []netip.Addr, err error) {
	held, err := netlink.AddrList(nil, unix.AF_INET)
	for _, address := range held {
		if ip, ok := netip.AddrFromSlice(address.IP); ok && !ip.IsLoopback() {
			addresses = append(addresses, ip.Unmap())
		}
	}
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		err = nil
	}
	return addresses, err
}

func (s staleFlows) forget() (err error) {
	if len(s.udp) > 0 {
		err = conntrack.Forget(conntrack.Class{Protocol: unix.IPPROTO_UDP}, func(flow conntrack.Flow) bool {
			targets, changed := s.udp[flow.Destination]
			return changed && flow.Protocol == unix.IPPROTO_UDP && !slices.Contains(targets, flow.Target)
		})
	}
	if len(s.lost) > 0 {
		err = errors.Join(err, conntrack.Forget(conntrack.Class{Mark: markProxied}, func(flow conntrack.Flow) bool {
			return flow.Mark&markProxied != 0 && slices.ContainsFunc(s.lost, func(p netip.Prefix) bool { return p.Contains(flow.Target.Addr()) })
		}))
	}
	return err
}

// sweep is what there is to forget before a revision has taken full effect.
type sweep struct {
	staleFlows
	revision uint64
}

// sweeper holds the next sweep. A sweep walks all of the kernel's connections, so it is
// done beside the loop that changes the rules, and the changes made meanwhile share the next one.
type sweeper chan sweep

func newSweeper() sweeper { return make(sweeper, 1) }

// add never waits. Only one goroutine may call it.
func (s sweeper) add(next sweep) {
	select {
	case waiting := <-s:
		if len(waiting.udp) > 0 {
			maps.Copy(waiting.udp, next.udp)
			next.udp = waiting.udp
		}
		next.lost = append(waiting.lost, next.lost...)
	default:
	}
	s <- next
}
