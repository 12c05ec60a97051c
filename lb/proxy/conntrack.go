package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	netfilterSettings = "/proc/sys/net/netfilter"
	// minTracked is kube-proxy's floor. The kernel's own limit goes by memory, and a closed connection is
	// tracked for two minutes more, so a small machine would fill its table at a modest rate of new ones.
	minTracked = 131072
)

// widenConntrack raises the limit on tracked connections, and their hash table with it. It lowers neither.
func widenConntrack(dir string) error {
	return errors.Join(raise(filepath.Join(dir, "nf_conntrack_buckets"), minTracked/4), raise(filepath.Join(dir, "nf_conntrack_max"), minTracked))
}

func raise(setting string, least int) error {
	text, err := os.ReadFile(setting)
	if err != nil {
		return err
	}
	// Zero is no limit.
	if now, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || now == 0 || now >= least {
		return err
	}
	return os.WriteFile(setting, []byte(strconv.Itoa(least)), 0)
}

// staleFlows picks the tracked connections that would otherwise go on using a route that is no more.
// A UDP client keeps its entry alive by sending. A TCP client of a lost MCN would wait
// for minutes, where without its entry it is reset by its next packet.
type staleFlows struct {
	// changed holds the UDP frontends that changed, with all their present targets.
	changed map[frontend][]netip.AddrPort
	routes  map[frontend]*route
	lost    []netip.Prefix
	local   []netip.Addr
}

// clearStaleFlows forgets the connections that a change left stale. Before is nil after the table was replaced.
func clearStaleFlows(before, after *model, changes []rerouting, routes map[frontend]*route) error {
	stale := &staleFlows{changed: map[frontend][]netip.AddrPort{}, routes: routes}
	for _, change := range changes {
		f := change.frontend
		if f.protocol != unix.IPPROTO_UDP {
			continue
		}
		var targets []netip.AddrPort
		for _, f.inside = range []bool{true, false} {
			if r := routes[f]; r != nil {
				targets = append(targets, r.targets...)
			}
		}
		stale.changed[f] = targets
	}
	for _, subnet := range after.lost {
		if before == nil || !slices.Contains(before.lost, subnet) {
			stale.lost = append(stale.lost, subnet)
		}
	}
	if len(stale.changed)+len(stale.lost) == 0 {
		return nil
	}
	held, err := netlink.AddrList(nil, unix.AF_INET)
	for _, address := range held {
		if !address.IP.IsLoopback() {
			stale.local = append(stale.local, addrOf(address.IP))
		}
	}
	if err == nil || errors.Is(err, netlink.ErrDumpInterrupted) {
		_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, stale)
	}
	if err != nil {
		return fmt.Errorf("clear stale connections: %w", err)
	}
	return nil
}

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (s *staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	target := netip.AddrPortFrom(addrOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
	if flow.Mark&markProxied != 0 && slices.ContainsFunc(s.lost, func(p netip.Prefix) bool { return p.Contains(target.Addr()) }) {
		return true
	}
	f := frontend{address: addrOf(flow.Forward.DstIP), protocol: flow.Forward.Protocol, port: flow.Forward.DstPort}
	targets, changed := s.changed[f]
	if !changed && s.routes[f] == nil && slices.Contains(s.local, f.address) {
		f.address = netip.Addr{}
		targets, changed = s.changed[f]
	}
	return changed && !slices.Contains(targets, target)
}

func addrOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
