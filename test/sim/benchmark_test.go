package sim

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/farm/scaling"
	"github.com/micro-cloud-node/mcn/farm/scaling/forecast"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/weights"
)

const podsPerMCN, podsPerWorkload = 50, 100

func benchmarkPod(i int) *corev1.Pod {
	owner := fmt.Sprintf("w%d", i/podsPerWorkload)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: fmt.Sprintf("%s-%d", owner, i), Annotations: map[string]string{api.AnnotationWeight: fmt.Sprint(1 + i/podsPerWorkload%2)},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: owner, UID: types.UID(owner), Controller: new(true)}},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}},
	}
}

// largeFarm has ready MCNs that its waiting pods would fill to about four fifths of their threshold.
func largeFarm(b *testing.B, size int) *farm {
	f := newFarm(b)
	f.setFarm(fmt.Sprintf("maxNodes: %d", 2*size))
	f.setNodeSet("default", "template: {metadata: {labels: {kubernetes.io/instanceType: large}}}")
	set := state.Get[*api.NodeSet](f.view, "", "default")
	f.change(func(d *state.Draft) {
		for i := range size {
			m := &api.Machine{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("m%d", i)}, Spec: api.MachineSpec{NodeSet: set.Name}}
			m.Status.ProviderID = m.Name
			forecast.Admit(d, scaling.ExpectedNode(m.Name, &m.Spec, &set.Status), m)
		}
		for i := range size * podsPerMCN {
			d.Put(benchmarkPod(i), "test")
		}
	})
	f.step()
	return f
}

func BenchmarkPlanning(b *testing.B) {
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprintf("choose an MCN for every pod/%d MCNs", size), func(b *testing.B) {
			f := largeFarm(b, size)
			for b.Loop() {
				board := weights.NewBoard(f.view)
				if left := board.Place(board.Waiting); len(left) > 0 {
					b.Fatalf("%d pods got no MCN", len(left))
				}
			}
		})
		b.Run(fmt.Sprintf("plan one more pod/%d MCNs", size), func(b *testing.B) {
			f := largeFarm(b, size)
			f.change(func(d *state.Draft) {
				board := weights.NewBoard(d)
				board.Place(board.Waiting)
				for _, placed := range board.Waiting {
					pod := state.Edit(placed.Pod)
					pod.Spec.NodeName, pod.Status.StartTime = placed.Node.Name, new(metav1.NewTime(d.Now))
					d.Put(pod, "test")
				}
			})
			settle := func(d *state.Draft) {
				_, err := state.NewPlanning(scaling.Planners()...).Settle(d)
				f.must(err)
			}
			f.change(settle)
			extra := benchmarkPod(size * podsPerMCN)
			f.change(func(d *state.Draft) { d.Put(extra, "test") })
			for b.Loop() {
				d := f.view.Draft(f.now, f.source)
				if settle(d); state.Get[*corev1.Pod](d, extra.Namespace, extra.Name).Spec.NodeName == "" {
					b.Fatal("the pod got no MCN")
				}
			}
		})
	}
}
