package proxy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/test/poll"
)

var protocols = []string{"tcp", "udp"}

func TestEveryWayIn(t *testing.T) {
	r := newRig(t)
	server, itself := r.pod("server")
	client, pod := r.pod("client")
	service := webService()
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	service.Spec.ExternalIPs = []string{"198.51.100.7"}
	server.Spec.Containers[0].Ports = []corev1.ContainerPort{
		{ContainerPort: 8080, HostPort: 81}, {ContainerPort: 8080, HostPort: 81, Protocol: corev1.ProtocolUDP},
	}
	r.put(service, server, unready(client))
	for _, protocol := range protocols {
		for _, address := range []string{
			clusterIP + ":80", hostIP + ":30080", hostIP + ":80", hostIP + ":81", "198.51.100.7:80",
		} {
			r.expect(pod, protocol, address, "server "+client.Status.PodIP)
			r.expect(r.outside, protocol, address, "server "+outsideIP)
			r.expect(itself, protocol, address, "server")
		}
		r.expect(r.host, protocol, clusterIP+":80", "server")
		r.expect(r.host, protocol, hostIP+":30080", "server")
		r.expect(r.host, protocol, "127.0.0.1:80", "refused")
		r.expect(pod, protocol, clusterIP+":81", "refused")
	}
	r.serve(r.host, "api", hostIP+":6443")
	r.expect(pod, "tcp", "10.68.0.1:443", "api")
	r.expect(r.host, "tcp", "10.68.0.1:443", "api")
	r.serve(r.host, "dns", "10.64.0.1:7953")
	r.expect(r.host, "udp", "10.68.0.10:53", "dns 10.64.0.1")
}

func TestOnlyReadyPodsOnLiveNodesGetConnections(t *testing.T) {
	r := newRig(t)
	one, _ := r.pod("one")
	two, _ := r.pod("two")
	three, pod := r.pod("three")
	r.put(webService())
	r.expectServers(r.host, clusterIP+":80", "one,three,two")
	r.put(unready(one))
	r.expectServers(r.host, clusterIP+":80", "three,two")
	two.DeletionTimestamp = new(metav1.Now())
	r.put(two)
	r.expectServers(r.host, clusterIP+":80", "three")
	three.Spec.NodeName = "b"
	r.put(three, node("b", corev1.ConditionUnknown))
	for _, from := range []place{r.host, pod, r.outside} {
		for _, protocol := range protocols {
			r.expect(from, protocol, clusterIP+":80", "refused")
			r.expect(from, protocol, hostIP+":30080", "refused")
		}
	}
}

func TestTrafficPolicies(t *testing.T) {
	r := newRig(t)
	near, pod := r.pod("near")
	far, _ := r.pod("far")
	far.Spec.NodeName = "b"
	service := webService()
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	r.put(far, node("b", corev1.ConditionTrue), service)
	r.expectServers(r.outside, hostIP+":30080", "near")
	r.expectServers(pod, hostIP+":30080", "far,near")
	r.expectServers(pod, clusterIP+":80", "far,near")
	service.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	r.put(service)
	r.expectServers(pod, clusterIP+":80", "near")
	r.put(unready(near))
	r.expectServers(r.outside, hostIP+":30080", "refused")
	r.expectServers(r.host, hostIP+":30080", "far")
}

func TestAffinityOutlastsOtherPodsAndRestarts(t *testing.T) {
	r := newRig(t)
	service := webService()
	service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	r.put(service)
	first, _ := r.pod("first")
	r.expectServers(r.outside, hostIP+":30080", "first")
	for i := range 4 {
		r.pod(fmt.Sprint("later", i))
		r.stop()
		r.stop = r.loop(r.proxy.Run)
		r.expectServers(r.outside, clusterIP+":80", "first")
	}
	r.put(unready(first))
	if got := r.servers(r.outside, clusterIP+":80"); !strings.HasPrefix(got, "later") || strings.Contains(got, ",") {
		t.Errorf("after its pod went, the client was sent to %s", got)
	}
}

func TestUDPClientFollowsTheService(t *testing.T) {
	r := newRig(t)
	client, pod := r.pod("client")
	r.put(unready(client))
	var conns []net.Conn
	for from, address := range map[place]string{pod: clusterIP + ":80", r.outside: hostIP + ":30080"} {
		conn, err := from.dial("udp", address, patient)
		r.must(err)
		defer conn.Close()
		conns = append(conns, conn)
	}
	expect := func(want string) {
		t.Helper()
		for _, conn := range conns {
			if got := exchange(conn, nil, patient); !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %q, want %q", conn.RemoteAddr(), got, want)
			}
		}
	}
	expect("refused")
	old, _ := r.pod("old")
	r.put(webService())
	expect("old")
	r.pod("new")
	expect("old")
	r.put(unready(old))
	expect("new")
	r.remove(webService())
	expect("refused")
}

func TestBalancerAddressesAndSourceRanges(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	r.serve(r.host, "balancer", "127.0.0.1:80")
	farm := state.Edit(lookup.Farm(r.store.View()))
	farm.Spec.Balancer = &api.Backend{Name: "builtin"}
	service := webService()
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "127.0.0.1"}, {IP: "198.51.100.7"}}
	r.put(farm, service)
	r.expect(r.host, "tcp", "127.0.0.1:80", "balancer")
	r.expect(r.outside, "tcp", hostIP+":80", "refused")
	r.expect(r.outside, "tcp", "198.51.100.7:80", "server")
	for sources, want := range map[string]string{
		"192.0.2.0/24":   "server",
		"203.0.113.0/24": "silent",
		"2001:db8::/32":  "silent",
	} {
		service.Spec.LoadBalancerSourceRanges = []string{sources}
		r.put(service)
		r.expect(r.outside, "tcp", "198.51.100.7:80", want)
		r.expect(r.outside, "tcp", hostIP+":30080", "server")
	}
}

func TestSourceRangesCloseTheNodePort(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	balancer := &api.Backend{Name: "builtin"}
	published := []corev1.LoadBalancerIngress{{Hostname: "lb.test"}}
	for name, c := range map[string]struct {
		balancer     *api.Backend
		sources      []string
		ingress      []corev1.LoadBalancerIngress
		ranges, want string
	}{
		"no balancer, a stranger":            {nil, nil, published, "203.0.113.0/24", "silent"},
		"no balancer, a client in the range": {nil, nil, published, "192.0.2.0/24", "server"},
		"a stranger":                         {balancer, []string{"198.51.100.7"}, published, "203.0.113.0/24", "silent"},
		"the balancer":                       {balancer, []string{outsideIP}, published, "203.0.113.0/24", "server"},
		"a balancer of unknown address":      {balancer, nil, published, "203.0.113.0/24", "server"},
		"a balancer that refused it":         {balancer, nil, nil, "203.0.113.0/24", "silent"},
	} {
		t.Log(name)
		service := webService()
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
		service.Spec.LoadBalancerSourceRanges = []string{c.ranges}
		service.Status.LoadBalancer.Ingress = c.ingress
		r.put(service)
		farm := state.Edit(lookup.Farm(r.store.View()))
		farm.Spec.Balancer, farm.Status.Balancer.Sources = c.balancer, c.sources
		r.put(farm)
		r.expect(r.outside, "tcp", hostIP+":30080", c.want)
		r.expect(r.host, "tcp", clusterIP+":80", "server")
	}
}

func TestTakenPortsAreNotPublishedAndSaySo(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	r.serve(r.host, "api", ":6443")
	first, second := webService(), webService()
	first.Spec.Type = corev1.ServiceTypeLoadBalancer
	second.Spec.Type = corev1.ServiceTypeLoadBalancer
	second.Name = "later"
	second.UID = "later"
	second.CreationTimestamp = metav1.Now()
	second.Spec.ClusterIP = "10.68.0.51"
	second.Spec.Ports = []corev1.ServicePort{{Name: "a", Port: 80}, {Name: "b", Port: 6443}}
	second.Spec.ExternalIPs = []string{hostIP}
	second.Spec.Selector = map[string]string{"app": "none"}
	r.put(first, second)
	r.expect(r.outside, "tcp", hostIP+":6443", "api")
	r.expect(r.outside, "tcp", "10.64.0.1:80", "server")

	defer r.loop(func(ctx context.Context, report func(error)) error { report(nil); return r.proxy.ReportProblems(ctx) })()
	for _, want := range []string{
		"TCP port 80 is not published: Service default/web has it",
		"TCP port 6443 is not published: mcnd uses that port",
		"TCP port 6443 of 192.0.2.1 is not published: mcnd uses that port",
	} {
		poll.Until(t, "an event says: "+want, func() bool {
			return slices.ContainsFunc(state.List[*corev1.Event](r.store.View(), ""), func(e *corev1.Event) bool {
				return e.Message == want && e.InvolvedObject.Name == "later"
			})
		})
	}
}

func TestEgressIsTranslatedAndGuarded(t *testing.T) {
	r := newRig(t, func(c *Config) { c.BlockedRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.3/32")} })
	client, pod := r.pod("client")
	r.sh(r.outside, "ip addr add 192.0.2.3/24 dev eth0")
	r.serve(r.outside, "open", outsideIP+":80")
	r.serve(r.outside, "blocked", "192.0.2.3:80")
	for _, protocol := range protocols {
		r.expect(pod, protocol, outsideIP+":80", "open "+hostIP)
		r.expect(pod, protocol, "192.0.2.3:80", "refused")
		r.expect(r.host, protocol, "192.0.2.3:80", "blocked")
	}
	r.expect(r.outside, "tcp", client.Status.PodIP+":8080", "silent")
}

func TestFlushedRulesComeBack(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	r.put(webService())
	for _, damage := range []string{"flush ruleset", "flush table ip mcn", "flush map ip mcn port-frontends"} {
		r.sh(r.host, "nft "+damage)
		poll.Until(t, "the Service answers after "+damage, func() bool {
			return strings.HasPrefix(r.outside.call("tcp", hostIP+":30080", brief), "server")
		})
	}
}

func TestASavedRulesetServesWhenItIsLoaded(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	r.put(webService())
	r.stop()
	r.sh(r.host, `rules=$(nft list ruleset); printf 'flush ruleset\n%s\n' "$rules" | nft -f -`)
	r.expect(r.host, "tcp", clusterIP+":80", "server")
	r.expect(r.outside, "tcp", hostIP+":30080", "server")
}

func TestTheRulesOfAnEarlierReleaseAreReplaced(t *testing.T) {
	r := newRig(t)
	r.pod("server")
	r.put(webService())
	r.stop()
	// There the frontends' maps had the same names, and gave chains.
	r.sh(r.host, `nft flush ruleset; nft 'table ip mcn {
		chain earlier { drop; }
		map port-frontends { type inet_proto . inet_service : verdict; elements = { tcp . 30080 : goto earlier }; }
		chain nat-prerouting { type nat hook prerouting priority dstnat; meta l4proto . th dport vmap @port-frontends; }
	}'`)
	table := func() string { return r.sh(r.host, "nft --handle list table ip mcn | head -n 1") }
	before := table()
	r.stop = r.loop(r.proxy.Run)
	r.expect(r.outside, "tcp", hostIP+":30080", "server")
	if after := table(); after != before {
		t.Errorf("the table was made anew, so its base chains left their hooks: %q became %q", before, after)
	}
}

func TestDifferencesLeaveWhatAFreshStartWould(t *testing.T) {
	r := newRig(t)
	listing := func() string {
		words := strings.FieldsFunc(r.sh(r.host, "nft list table ip mcn"), func(c rune) bool {
			return strings.ContainsRune(" \t\n,", c)
		})
		slices.Sort(words)
		return strings.Join(words, " ")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 10 {
		for range 20 {
			i, service := random.IntN(3), webService()
			service.Name = fmt.Sprint("s", i)
			service.Spec.ClusterIP = fmt.Sprint("10.68.0.", 50+i)
			service.Spec.Type = corev1.ServiceTypeLoadBalancer
			service.Spec.Ports = service.Spec.Ports[:1]
			service.Spec.Ports[0].NodePort += int32(i)
			service.Spec.SessionAffinity = []corev1.ServiceAffinity{"None", "ClientIP"}[random.IntN(2)]
			service.Spec.ExternalTrafficPolicy = []corev1.ServiceExternalTrafficPolicy{"Cluster", "Local"}[random.IntN(2)]
			service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}[:random.IntN(2)]
			obj := []state.Object{
				service, readyPod(fmt.Sprint("p", i), "a", fmt.Sprint("10.64.0.", 2+random.IntN(4))),
			}[random.IntN(2)]
			if random.IntN(3) == 0 {
				r.remove(obj)
			} else {
				r.put(obj)
			}
		}
		changed := listing()
		r.stop()
		r.stop = r.loop(r.proxy.Run)
		if fresh := listing(); fresh != changed {
			t.Fatalf("round %d: differences left\n%s\nand a fresh start gives\n%s", round, changed, fresh)
		}
	}
	r.put(webService(), readyPod("p", "a", "10.64.0.9"), readyPod("q", "a", "10.64.0.10"))
	// An operator's saved ruleset must load again, or their whole firewall fails at boot.
	r.sh(r.host, "(echo flush ruleset; nft list ruleset) | nft --check -f -")
}

func TestDropPoliciesOfIptablesLetServicesThrough(t *testing.T) {
	for _, program := range []string{nftIptables, legacyIptables} {
		t.Run(program, func(t *testing.T) {
			r := newRig(t)
			r.pod("server")
			client, pod := r.pod("client")
			r.put(webService(), unready(client))
			r.serve(r.host, "host", ":6443")
			r.serve(r.outside, "outside", ":80")
			r.sh(r.host, program+" -F; "+program+" -P FORWARD DROP; "+program+" -P INPUT DROP")
			t.Cleanup(func() { r.sh(r.host, program+" -P FORWARD ACCEPT; "+program+" -P INPUT ACCEPT") })
			if program == legacyIptables { // which is only polled
				r.stop()
				r.stop = r.loop(r.proxy.Run)
			}
			poll.Until(t, "the accept rules are in", func() bool {
				return strings.Count(r.sh(r.host, program+" -S"), "--comment mcn") == len(acceptRules(""))
			})
			r.expect(pod, "tcp", clusterIP+":80", "server")
			r.expect(pod, "tcp", "10.68.0.1:443", "host")
			r.expect(pod, "tcp", outsideIP+":80", "outside")
			r.expect(r.outside, "tcp", hostIP+":30080", "server")
			r.expect(r.outside, "tcp", hostIP+":6443", "silent")

			r.stop()
			r.must(r.proxy.Remove(t.Context()))
			if left := r.sh(r.host, program+" -S; nft list tables"); strings.Contains(left, "mcn") {
				t.Errorf("Remove left:\n%s", left)
			}
		})
	}
}

func TestAvoidedNodesGetConnectionsOnlyWhereThereIsNoOther(t *testing.T) {
	r := newRig(t)
	r.put(webService(), node("b", corev1.ConditionTrue), readyPod("far", "b", "10.64.1.2"), readyPod("near", "a", "10.64.0.2"))
	await := func(want string) {
		t.Helper()
		poll.Until(t, "the targets are "+want, func() bool {
			got, _ := r.proxy.Endpoints("default", "web", "tcp")
			return fmt.Sprint(got) == want
		})
	}
	r.proxy.Avoid(map[string]bool{"b": true})
	await("[10.64.0.2:8080]")
	r.put(unready(readyPod("near", "a", "10.64.0.2")))
	await("[10.64.1.2:8080]")
	r.put(readyPod("near", "a", "10.64.0.2"))
	await("[10.64.0.2:8080]")
	r.proxy.Avoid(nil)
	await("[10.64.0.2:8080 10.64.1.2:8080]")
}
