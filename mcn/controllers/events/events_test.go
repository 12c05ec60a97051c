package events_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestEventsAreCountedBoundedAndExpired(t *testing.T) {
	view, now := state.NewView(kinds.Schema()), time.Unix(1e9, 0)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	step := func(change func(*state.Draft)) []*corev1.Event {
		d := view.Draft(now, rand.NewPCG(1, 2))
		change(d)
		var err error
		if view, err = d.Result(); err != nil {
			t.Fatal(err)
		}
		return state.List[*corev1.Event](view, metav1.NamespaceDefault)
	}
	repeat := func(d *state.Draft) { events.Warning(d, node, "Odd", "again") }
	step(repeat)
	if got := step(repeat); len(got) != 1 || got[0].Count != 2 || got[0].InvolvedObject.Kind != "Node" {
		t.Fatalf("a repeat gave %v", got)
	}
	step(func(d *state.Draft) {
		for i := range 1000 {
			events.Normal(d, node, "Many", strconv.Itoa(i))
		}
	})
	prune := events.Planner().Plan
	kept := step(prune)
	for _, event := range kept {
		if event.Reason != "Many" {
			t.Error("the oldest Event was kept past the limit")
		}
	}
	now = now.Add(time.Hour)
	if left := step(prune); len(kept) != 1000 || len(left) != 0 {
		t.Errorf("%d Events were kept, and %d after an hour", len(kept), len(left))
	}
}

func TestPruningRemembersWhatAFreshPlannerFinds(t *testing.T) {
	view, now := state.NewView(kinds.Schema()), time.Unix(1e9, 0)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	random := rand.New(rand.NewPCG(3, 4))
	prune := events.Planner().Plan
	removals := 0
	for step := range 60 {
		now = now.Add(time.Duration(random.IntN(10)) * time.Minute)
		d, fresh := view.Draft(now, rand.NewPCG(1, 2)), view.Draft(now, rand.NewPCG(1, 2))
		for range random.IntN(300) {
			message := strconv.Itoa(random.IntN(3000))
			events.Normal(d, node, "Many", message)
			events.Normal(fresh, node, "Many", message)
		}
		recorded := len(d.Actions())
		prune(d)
		events.Planner().Plan(fresh)
		if !slices.Equal(d.Actions(), fresh.Actions()) {
			t.Fatalf("step %d: it does %v, and a fresh planner %v", step, d.Actions()[recorded:], fresh.Actions()[recorded:])
		}
		removals += len(d.Actions()) - recorded
		// Some plans are never committed.
		if random.IntN(4) > 0 {
			var err error
			if view, err = d.Result(); err != nil {
				t.Fatal(err)
			}
		}
	}
	if removals == 0 {
		t.Error("nothing was ever pruned")
	}
}
