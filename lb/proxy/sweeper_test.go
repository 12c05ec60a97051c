package proxy

import (
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

func TestChangesDuringASweepShareTheNext(t *testing.T) {
	at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(clusterIP), port) }
	sweeps := newSweeper()
	sweeps.add(sweep{revision: 1})
	sweeps.add(sweep{staleFlows{udp: map[netip.AddrPort][]netip.AddrPort{at(1): {at(11)}, at(2): {at(12)}}}, 2})
	sweeps.add(sweep{staleFlows{udp: map[netip.AddrPort][]netip.AddrPort{at(2): nil}, lost: []netip.Prefix{loopback}}, 3})
	sweeps.add(sweep{revision: 4})
	want := sweep{staleFlows{udp: map[netip.AddrPort][]netip.AddrPort{at(1): {at(11)}, at(2): nil}, lost: []netip.Prefix{loopback}}, 4}
	if got := <-sweeps; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALostMCNTakesItsHostNetworkPodsAlong(t *testing.T) {
	r := newRig(t)
	r.serve(r.outside, "far", ":8080")
	r.put(member("b", outsideIP, "10.64.1.0/24"), node("b", corev1.ConditionTrue), readyPod("far", "b", outsideIP), webService())
	conn, err := r.host.dial("tcp", clusterIP+":80", patient)
	r.must(err)
	defer conn.Close()
	if got := exchange(conn, nil, patient); got != "far "+hostIP {
		t.Fatalf("got %q", got)
	}
	r.put(node("b", corev1.ConditionUnknown))
	if got := exchange(conn, nil, patient); got == "silent" {
		t.Error("the client was left waiting")
	}
	if lost := r.proxy.Lost(); !slices.Contains(lost, netip.MustParsePrefix("10.64.1.0/24")) {
		t.Errorf("the lost ranges are %v", lost)
	}
}

// track makes the kernel track n TCP connections that have nothing to do with the proxy.
func (r *rig) track(n int) {
	handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
	r.must(err)
	defer handle.Close()
	r.Cleanup(func() { r.must(netlink.ConntrackTableFlush(netlink.ConntrackTable)) })
	for i := range n {
		client, server, port := net.IP{198, 51, 100, byte(i)}, net.IP{203, 0, 113, 1}, uint16(1024+i>>8)
		r.must(handle.ConntrackCreate(netlink.ConntrackTable, unix.AF_INET, &netlink.ConntrackFlow{
			FamilyType: unix.AF_INET, TimeOut: 600,
			Forward: netlink.IPTuple{Protocol: unix.IPPROTO_TCP, SrcIP: client, SrcPort: port, DstIP: server, DstPort: 80},
			Reverse: netlink.IPTuple{Protocol: unix.IPPROTO_TCP, SrcIP: server, SrcPort: 80, DstIP: client, DstPort: port},
		}))
	}
}

// BenchmarkUDPChangeAmong100000Connections times a change of a UDP Service, with the clearing of its flows, on a busy MCN.
func BenchmarkUDPChangeAmong100000Connections(b *testing.B) {
	r := newRig(b)
	r.put(webService())
	r.track(100_000)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		r.put(readyPod("pod", "a", fmt.Sprint("10.64.0.", 2+i%2)))
	}
}
