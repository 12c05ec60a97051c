package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/micro-cloud-node/mcn/lb/podnet"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store"
	"github.com/micro-cloud-node/mcn/mcn/state/store/storetest"
	"github.com/micro-cloud-node/mcn/test/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

const (
	hostIP    = "192.0.2.1"
	outsideIP = "192.0.2.2"
	clusterIP = "10.68.0.50"
)

// rig is one MCN's real pod network and proxy in the tests' own namespace, with a neighbour on a link.
type rig struct {
	testing.TB
	store         *store.Store
	network       *podnet.Network
	proxy         *Proxy
	host, outside place
	stop          func()
}

// place is the path of a network namespace.
type place string

func newRig(t testing.TB, change ...func(*Config)) *rig {
	r := &rig{TB: t, host: "/proc/thread-self/ns/net"}
	podCIDR := netip.MustParsePrefix("10.64.0.0/24")
	r.store, _ = storetest.New(t, node("a", corev1.ConditionTrue), member("a", hostIP, podCIDR.String()))
	r.must(r.store.Update(t.Context(), func(d *state.Draft) error {
		farm := state.Edit(lookup.Farm(d))
		farm.Status.Network.Encryption = api.EncryptionNone
		d.Put(farm, "the other MCNs are only records")
		return nil
	}))
	config := Config{
		NodeName: "a", Address: netip.MustParseAddr(hostIP), DNS: netip.MustParseAddrPort("10.64.0.1:7953"), PodCIDR: podCIDR,
		FarmPodCIDR: netip.MustParsePrefix("10.64.0.0/14"), ServiceCIDR: netip.MustParsePrefix("10.68.0.0/16"),
		LinkPrefix: podnet.LinkPrefix, VNI: podnet.VNI, Store: r.store, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	for _, apply := range change {
		apply(&config)
	}
	r.addOutside()
	// The kernel refuses only one datagram a second from each client, after a few, and tests reuse their clients' addresses.
	r.must(os.WriteFile("/proc/sys/net/ipv4/icmp_ratemask", []byte("0"), 0))
	var err error
	r.network, err = podnet.New(podnet.Config{
		AwaitPolicy: func(context.Context) error { return nil },
		NodeName:    "a",
		Address:     config.Address,
		PodCIDR:     podCIDR,
		FarmPodCIDR: config.FarmPodCIDR,
		ServiceCIDR: config.ServiceCIDR,
		Dir:         t.TempDir(),
		Store:       r.store,
	})
	r.must(err)
	config.Pods = r.network
	r.proxy = New(config)
	stopRoutes := r.loop(r.network.Run)
	r.stop = r.loop(r.proxy.Run)
	t.Cleanup(func() {
		stopRoutes()
		r.stop()
		r.must(errors.Join(r.proxy.Remove(context.Background()), r.network.Remove()))
	})
	return r
}

func (r *rig) addOutside() {
	r.outside = place(r.TempDir() + "/outside")
	r.must(os.WriteFile(string(r.outside), nil, 0o400))
	r.sh(r.host, "unshare --net="+string(r.outside)+" true; ip link add uplink type veth peer name eth0 netns "+string(r.outside)+
		"; ip addr add "+hostIP+"/24 dev uplink; ip link set uplink up")
	r.sh(r.outside, "ip addr add "+outsideIP+"/24 dev eth0; ip link set eth0 up; ip route add default via "+hostIP)
	r.Cleanup(func() {
		r.sh(r.host, "ip link del uplink")
		r.must(unix.Unmount(string(r.outside), unix.MNT_DETACH))
	})
}

// loop starts a loop, and returns once it has reported.
func (r *rig) loop(run func(context.Context, func(error)) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	reports, ended := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(ended)
		err := run(ctx, func(err error) {
			select {
			case reports <- err:
			default:
			}
		})
		if err != nil {
			r.Error(err)
		}
	}()
	r.must(<-reports)
	return func() { cancel(); <-ended }
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (p place) do(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	there, err := os.Open(string(p))
	if err != nil {
		return err
	}
	defer there.Close()
	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	return errors.Join(work(), unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
}

func (r *rig) sh(at place, script string) string {
	r.Helper()
	var output []byte
	if err := at.do(func() (err error) {
		output, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	}); err != nil {
		r.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// write commits a change, and waits until the proxy has programmed it.
func (r *rig) write(change func(*state.Draft)) {
	r.Helper()
	r.must(r.store.Update(r.Context(), func(d *state.Draft) error { change(d); return nil }))
	ctx, cancel := context.WithTimeout(r.Context(), 30*time.Second)
	defer cancel()
	r.must(r.proxy.programmed.Await(ctx, r.store.View().Revision()))
}

func (r *rig) put(objects ...state.Object) {
	r.Helper()
	r.write(func(d *state.Draft) {
		for _, obj := range objects {
			d.Put(state.Edit(obj), "test")
		}
	})
}

func (r *rig) remove(obj state.Object) { r.write(func(d *state.Draft) { d.Remove(obj, "test") }) }

func node(name string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}
}

func member(name, address, podCIDR string) *api.Member {
	return &api.Member{
		ObjectMeta: metav1.ObjectMeta{Name: "id-" + name},
		Spec: api.MemberSpec{
			NodeName: name,
			Address:  netip.MustParseAddr(address),
			PodCIDR:  netip.MustParsePrefix(podCIDR),
		},
	}
}

func readyPod(name, nodeName, ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default",
			Name:      name,
			UID:       types.UID(name),
			Labels:    map[string]string{"app": "web"},
		},
		Spec: corev1.PodSpec{NodeName: nodeName, Containers: []corev1.Container{{Name: "c"}}},
		Status: corev1.PodStatus{
			PodIP:      ip,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}

func unready(pod *corev1.Pod) *corev1.Pod {
	pod = state.Edit(pod)
	pod.Status.Conditions = nil
	return pod
}

// webService has port 80 and node port 30080, in both protocols.
func webService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "web"},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort,
			ClusterIP: clusterIP,
			Selector:  map[string]string{"app": "web"},
			Ports: []corev1.ServicePort{
				{Name: "tcp", Port: 80, NodePort: 30080, TargetPort: intstr.FromInt32(8080)},
				{Name: "udp", Port: 80, NodePort: 30080, TargetPort: intstr.FromInt32(8080), Protocol: corev1.ProtocolUDP},
			}},
	}
}

// pod starts a ready pod that serves port 8080.
func (r *rig) pod(name string) (*corev1.Pod, place) {
	path, ip, err := r.network.Attach(r.Context(), types.UID(name))
	r.must(err)
	r.serve(place(path), name, ":8080")
	pod := readyPod(name, "a", ip.String())
	r.put(pod)
	return pod, place(path)
}

// serve answers each TCP connection and UDP datagram with a name and the client's address.
func (r *rig) serve(at place, name, address string) {
	var streams net.Listener
	var datagrams net.PacketConn
	r.must(at.do(func() (err error) {
		streams, err = net.Listen("tcp4", address)
		if err == nil {
			datagrams, err = net.ListenPacket("udp4", address)
		}
		return err
	}))
	r.Cleanup(func() { streams.Close(); datagrams.Close() })
	go func() {
		for {
			conn, err := streams.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, name, " ", conn.RemoteAddr().(*net.TCPAddr).IP)
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	go func() {
		for {
			_, from, err := datagrams.ReadFrom(nil)
			if err != nil {
				return
			}
			_, _ = datagrams.WriteTo(fmt.Append(nil, name, " ", from.(*net.UDPAddr).IP), from)
		}
	}()
}

// The limits of a call that should be answered, and of one that should be dropped.
const patient, brief = 10 * time.Second, 200 * time.Millisecond

func (p place) dial(network, address string, limit time.Duration) (conn net.Conn, err error) {
	err = p.do(func() (err error) { conn, err = net.DialTimeout(network, address, limit); return err })
	return conn, err
}

// exchange returns the server's answer, or "refused" or "silent".
func exchange(conn net.Conn, err error, limit time.Duration) string {
	answer, n := make([]byte, 100), 0
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(limit))
		_, err = conn.Write([]byte("?"))
		if err == nil {
			n, err = conn.Read(answer)
		}
	}
	var timeout net.Error
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.EPERM):
		return "refused"
	case errors.As(err, &timeout) && timeout.Timeout():
		return "silent"
	case err != nil:
		return err.Error()
	}
	return string(answer[:n])
}

func (p place) call(network, address string, limit time.Duration) string {
	conn, err := p.dial(network, address, limit)
	if err == nil {
		defer conn.Close()
	}
	return exchange(conn, err, limit)
}

func (r *rig) expect(from place, network, address, prefix string) {
	r.Helper()
	limit := patient
	if prefix == "silent" {
		limit = brief
	}
	if got := from.call(network, address, limit); !strings.HasPrefix(got, prefix) {
		r.Errorf("%s %s from %s: got %q, want %q", network, address, from, got, prefix)
	}
}

// servers lists who answers sixty connections.
func (r *rig) servers(from place, address string) string {
	seen := map[string]bool{}
	for range 60 {
		name, _, _ := strings.Cut(from.call("tcp", address, patient), " ")
		seen[name] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(seen)), ",")
}

func (r *rig) expectServers(from place, address, want string) {
	r.Helper()
	if got := r.servers(from, address); got != want {
		r.Errorf("%s was answered by %q, want %q", address, got, want)
	}
}
