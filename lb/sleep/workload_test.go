package sleep

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store/storetest"
)

func TestAServiceFindsTheSameDeploymentsAsAScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(among ...string) string { return among[random.IntN(len(among))] }
	labels := func() map[string]string {
		some := map[string]string{}
		for range random.IntN(4) {
			some[pick("app", "tier", "track")] = pick("a", "b", "")
		}
		return some
	}
	s, _ := storetest.New(t)
	found, dormant := 0, 0
	for range 300 {
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: pick("one", "two"), Name: fmt.Sprint(random.IntN(15))}}
		deployment.Annotations = map[string]string{pick(sleeping.AnnotationAfter, sleeping.AnnotationAfter, "other"): "1m"}
		deployment.Spec.Replicas = new(int32(1))
		deployment.Spec.Template.Labels = labels()
		err := s.Update(t.Context(), func(d *state.Draft) error {
			asWorkload(deployment).putAsleep(d, random.IntN(2) == 0, "test")
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		view := s.View()
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: pick("one", "two")}, Spec: corev1.ServiceSpec{Selector: labels()}}
		var got, want []string
		for _, w := range behind(view, service) {
			got = append(got, w.GetName())
		}
		for entry := range view.Entries(view.Schema().TypeOf(deployment), service.Namespace) {
			if w := asWorkload(entry.Object()); w.selectedBy(service) && w.after() > 0 {
				want = append(want, w.GetName())
			}
			if entry.Dormant() {
				dormant++
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the selector %v finds %v, and a scan %v", service.Spec.Selector, got, want)
		}
		found += len(got)
	}
	if found == 0 || dormant == 0 {
		t.Errorf("%d Deployments were found, and %d were dormant", found, dormant)
	}
}
