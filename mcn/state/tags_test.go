package state_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestTagsFindWhatAScanFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	views := []*state.View{state.NewView(kinds.Schema())}
	for range 200 {
		d := draft(views[len(views)-1])
		for range 3 {
			service := randomService(random)
			if random.IntN(4) == 0 {
				d.Remove(service, "test")
			} else {
				d.Put(service, "test")
			}
			compareTagsWithScan(t, d)
		}
		next, err := d.Result()
		if err != nil {
			t.Fatal(err)
		}
		views = append(views, next)
	}
	// Later writes must have left each view's index alone.
	for _, view := range views {
		compareTagsWithScan(t, view)
	}
}

func randomService(random *rand.Rand) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: fmt.Sprint("s", random.IntN(8))}}
	service.Spec.ClusterIP = []string{"", "None", "10.0.0.1", "10.0.0.10"}[random.IntN(4)]
	service.Spec.HealthCheckNodePort = random.Int32N(3)
	service.Spec.Ports = []corev1.ServicePort{{NodePort: random.Int32N(3)}, {NodePort: random.Int32N(3)}}
	switch random.IntN(5) {
	case 0:
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
	case 1:
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	case 2:
		service.Status.Conditions = []metav1.Condition{{Type: "Any"}}
	}
	return service
}

func compareTagsWithScan(t *testing.T, r state.Reader) {
	t.Helper()
	compare := func(what string, found []*corev1.Service, matches func(*corev1.Service) bool) {
		t.Helper()
		scanned := slices.DeleteFunc(state.List[*corev1.Service](r, ""), func(s *corev1.Service) bool { return !matches(s) })
		if !slices.EqualFunc(found, scanned, func(a, b *corev1.Service) bool { return a.String() == b.String() }) {
			t.Fatalf("%s: the index has %v, and a scan finds %v", what, found, scanned)
		}
	}
	compare("by address", lookup.ServicesAt(r, netip.MustParseAddr("10.0.0.1")), func(s *corev1.Service) bool {
		return s.Spec.ClusterIP == "10.0.0.1"
	})
	compare("by node port", lookup.ServicesOnNodePort(r, 2), func(s *corev1.Service) bool {
		return s.Spec.HealthCheckNodePort == 2 || s.Spec.Ports[0].NodePort == 2 || s.Spec.Ports[1].NodePort == 2
	})
	compare("published", lookup.PublishedServices(r), func(s *corev1.Service) bool {
		return s.Spec.Type == corev1.ServiceTypeLoadBalancer || len(s.Status.LoadBalancer.Ingress)+len(s.Status.Conditions) > 0
	})
}
