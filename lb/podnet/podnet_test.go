package podnet

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store/storetest"
	"github.com/micro-cloud-node/mcn/test/isolate"
	"github.com/micro-cloud-node/mcn/test/poll"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB, podCIDR string, objects ...state.Object) *Network {
	t.Helper()
	s, _ := storetest.New(t, objects...)
	n, err := New(Config{
		NodeName:    "a",
		Address:     netip.MustParseAddr("192.0.2.1"),
		Dir:         t.TempDir(),
		Store:       s,
		PodCIDR:     netip.MustParsePrefix(podCIDR),
		FarmPodCIDR: netip.MustParsePrefix("10.64.0.0/14"), ServiceCIDR: netip.MustParsePrefix("10.68.0.0/16"),
	})
	must(t, err)
	t.Cleanup(func() { must(t, n.Remove()) })
	return n
}

func attach(t testing.TB, n *Network, uid types.UID) (string, netip.Addr) {
	t.Helper()
	path, ip, err := n.Attach(t.Context(), uid)
	must(t, err)
	return path, ip
}

func inside(t *testing.T, path string, work func() error) {
	t.Helper()
	must(t, inNamespace(path, work))
}

func veths(t *testing.T) (names []string) {
	links, err := dump(netlink.LinkList)
	must(t, err)
	for _, link := range links {
		if _, ours := vethAddress(link.Attrs().Name); ours {
			names = append(names, link.Attrs().Name)
		}
	}
	return names
}

func TestPodsReachEachOtherAndCountConnections(t *testing.T) {
	n := start(t, "10.64.0.0/24")
	serverPath, serverIP := attach(t, n, "server")
	clientPath, clientIP := attach(t, n, "client")
	var listener net.Listener
	var client net.Conn
	inside(t, serverPath, func() (err error) { listener, err = net.Listen("tcp", ":80"); return err })
	defer listener.Close()
	inside(t, clientPath, func() (err error) { client, err = net.Dial("tcp", serverIP.String()+":80"); return err })
	defer client.Close()
	accepted, err := listener.Accept()
	must(t, err)
	if from := accepted.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(); from != clientIP {
		t.Errorf("the server saw %s, want %s", from, clientIP)
	}
	expect := func(port uint16, open, unread int) {
		t.Helper()
		poll.Until(t, fmt.Sprintf("port %d has %d connections, %d of them unread", port, open, unread), func() bool {
			gotOpen, gotUnread, err := n.OpenConnections(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "server"}},
				[]uint16{port})
			must(t, err)
			return gotOpen == open && gotUnread == unread
		})
	}
	expect(80, 1, 0)
	expect(81, 0, 0)
	_, err = client.Write([]byte("request"))
	must(t, err)
	expect(80, 1, 1)
	accepted.Close()
	expect(80, 0, 0)
}

func TestANewPodsFirstDatagramArrives(t *testing.T) {
	n := start(t, "10.64.8.0/24")
	listener, err := net.ListenPacket("udp4", ":9000")
	must(t, err)
	defer listener.Close()
	// A link that is not waited for loses about one in twenty.
	for i := range 100 {
		uid := types.UID(fmt.Sprint("pod-", i))
		path, _ := attach(t, n, uid)
		inside(t, path, func() error {
			conn, err := net.Dial("udp4", n.Gateway().String()+":9000")
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write([]byte("first"))
			return err
		})
		must(t, listener.SetDeadline(time.Now().Add(10*time.Second)))
		if _, _, err := listener.ReadFrom(nil); err != nil {
			t.Fatalf("the datagram of %s: %v", uid, err)
		}
		must(t, n.Detach(uid))
	}
	poll.Until(t, "the links of detached pods are gone", func() bool { return len(veths(t)) == 0 })
}

func TestRestartAdoptsWholeSandboxesAndRemovesHalves(t *testing.T) {
	n := start(t, "10.64.1.0/24")
	_, kept := attach(t, n, "whole")
	_, half := attach(t, n, "half")
	link, err := netlink.LinkByName(vethName(half))
	must(t, err)
	must(t, netlink.LinkSetAlias(link, ""))
	must(t, os.WriteFile(filepath.Join(n.config.Dir, "unmounted"), nil, 0o400))

	n, err = New(n.config)
	must(t, err)
	if got, _ := n.Attached(); !slices.Equal(got, []types.UID{"whole"}) {
		t.Errorf("attached after the restart: %v", got)
	}
	if got := veths(t); !slices.Equal(got, []string{vethName(kept)}) {
		t.Errorf("links after the restart: %v", got)
	}
	if _, again := attach(t, n, "whole"); again != kept {
		t.Errorf("the address changed from %s to %s", kept, again)
	}
}

func TestAddressesRotateAndRunOut(t *testing.T) {
	n := start(t, "10.64.2.0/29")
	var seen []netip.Addr
	for i := range 5 {
		uid := types.UID(fmt.Sprint("short-", i))
		_, ip := attach(t, n, uid)
		if slices.Contains(seen, ip) {
			t.Fatalf("%s was reused after %v", ip, seen)
		}
		seen = append(seen, ip)
		must(t, n.Detach(uid))
	}
	poll.Until(t, "the links of detached pods are gone", func() bool { return len(veths(t)) == 0 })
	for i := range 5 {
		attach(t, n, types.UID(fmt.Sprint("long-", i)))
	}
	if _, _, err := n.Attach(t.Context(), "extra"); err == nil ||
		!strings.Contains(err.Error(), "every address of 10.64.2.0/29 is in use") {
		t.Errorf("a full subnet gave %v", err)
	}
	if got, _ := n.Attached(); len(got) != 5 {
		t.Errorf("the failed pod left something behind: %v", got)
	}
}

func TestRecordedAddressIsKeptForItsPod(t *testing.T) {
	n := start(t, "10.64.3.0/30", &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "old", UID: "old"},
		Spec:       corev1.PodSpec{NodeName: "a"},
		Status:     corev1.PodStatus{PodIP: "10.64.3.2"},
	})
	if _, ip, err := n.Attach(t.Context(), "new"); err == nil {
		t.Errorf("a new pod took %s", ip)
	}
	if _, ip := attach(t, n, "old"); ip.String() != "10.64.3.2" {
		t.Errorf("the pod got %s", ip)
	}
}

func TestUIDIsNeverAPath(t *testing.T) {
	n := start(t, "10.64.4.0/24")
	for _, uid := range []types.UID{"", ".", "..", "../x", "a/b"} {
		if _, _, err := n.Attach(t.Context(), uid); err == nil || n.Detach(uid) == nil {
			t.Errorf("%q was accepted", uid)
		}
	}
}

func TestRoutesFollowMembersAndAreRepaired(t *testing.T) {
	n := start(t, "10.64.5.0/24")
	_, pod := attach(t, n, "pod")
	peer := func(address string) []*api.Member {
		return []*api.Member{
			{Spec: api.MemberSpec{Address: netip.MustParseAddr(address), PodCIDR: netip.MustParsePrefix("10.64.6.0/24")}},
		}
	}
	expect := func(want string) {
		t.Helper()
		tunnel, err := netlink.LinkByName(vxlanName)
		must(t, err)
		entries, err := netlink.NeighList(tunnel.Attrs().Index, unix.AF_BRIDGE)
		must(t, err)
		got := ""
		for _, entry := range entries {
			got += entry.IP.String()
		}
		if _, err := netlink.RouteGet(net.ParseIP("10.64.6.9")); got != want || (err == nil) != (want != "") {
			t.Errorf("the tunnel leads to %q (route: %v), want %q", got, err, want)
		}
		if _, err := netlink.RouteGet(pod.AsSlice()); err != nil {
			t.Errorf("no route to the pod: %v", err)
		}
	}
	must(t, n.route(peer("192.0.2.2"), false))
	expect("192.0.2.2")
	must(t, n.route(peer("192.0.2.3"), false))
	expect("192.0.2.3")
	must(t, netlink.LinkDel(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: vxlanName}}))
	must(t, n.route(peer("192.0.2.3"), false))
	expect("192.0.2.3")
	must(t, n.route(nil, false))
	expect("")
	must(t, CheckFree(n.config.FarmPodCIDR, n.config.ServiceCIDR))
}

func TestUnderlaySetsMTUAndConflicts(t *testing.T) {
	uplink := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "uplink", MTU: 1400, Flags: net.FlagUp}}
	must(t, netlink.LinkAdd(uplink))
	defer netlink.LinkDel(uplink) //nolint:errcheck // the namespace ends with the tests
	must(t, netlink.AddrAdd(uplink, &netlink.Addr{IPNet: ipNet(netip.MustParsePrefix("192.0.2.1/24"))}))
	n := start(t, "10.64.7.0/24")
	path, _ := attach(t, n, "pod")
	expectMTU := func(want int) {
		inside(t, path, func() error {
			link, err := netlink.LinkByName(podLink)
			if err == nil && link.Attrs().MTU != want {
				t.Errorf("the pod's MTU is %d, want %d", link.Attrs().MTU, want)
			}
			return err
		})
	}
	expectMTU(1340)
	must(t, netlink.LinkSetMTU(uplink, 1390))
	_, err := New(n.config)
	must(t, err)
	expectMTU(1330)
	if err := CheckFree(netip.MustParsePrefix("192.0.0.0/16")); err == nil || !strings.Contains(err.Error(), "192.0.2.0/24") {
		t.Errorf("an overlap gave %v", err)
	}
}

func BenchmarkAttachAndDetach(b *testing.B) {
	n := start(b, "10.65.0.0/20")
	for b.Loop() {
		attach(b, n, "pod")
		must(b, n.Detach("pod"))
	}
}
