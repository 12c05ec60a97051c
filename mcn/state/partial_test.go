package state_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func set(name string) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, UID: types.UID(name)}}
}

func podOf(owner, name string) *corev1.Pod {
	p := pod("a", name)
	p.OwnerReferences = []metav1.OwnerReference{{Name: owner, UID: types.UID(owner), Controller: new(true)}}
	return p
}

func TestEachShowsOnlyWhatAChangeCanConcern(t *testing.T) {
	var shown []string
	planning := state.NewPlanning(state.Planner{Plan: func(d *state.Draft) {
		state.List[*corev1.Node](d, "")
		for rs := range state.Each[*appsv1.ReplicaSet](d) {
			pods := 0
			for range d.Owned(d.Schema().TypeOf(&corev1.Pod{}), "a", rs.UID) {
				pods++
			}
			shown = append(shown, fmt.Sprint(rs.Name, pods))
		}
	}})
	var flood []state.Object
	for range 400 {
		flood = append(flood, podOf("x", fmt.Sprint("flood", len(flood))))
	}
	view := state.NewView(kinds.Schema())
	for _, step := range []struct {
		what    string
		written []state.Object
		want    string
	}{
		{"at first", []state.Object{set("x"), set("y"), set("z"), podOf("x", "1")}, "x1 y0 z0"},
		{"one set", []state.Object{set("y")}, "y0"},
		{"a pod of one set", []state.Object{podOf("z", "2")}, "z1"},
		{"a pod that changes hands", []state.Object{podOf("y", "1")}, "x0 y1"},
		{"a pod that any may adopt", []state.Object{pod("a", "3")}, "x0 y1 z1"},
		{"a kind that it did not read", []state.Object{&corev1.Secret{}}, ""},
		{"a kind that it read whole", []state.Object{&corev1.Node{}}, "x0 y1 z1"},
		{"more than the history holds", flood, "x400 y1 z1"},
	} {
		view, shown = with(t, view, step.written...), nil
		if _, err := planning.Settle(draft(view)); err != nil || strings.Join(shown, " ") != step.want {
			t.Errorf("%s: it was shown %q, want %q; error %v", step.what, shown, step.want, err)
		}
	}
}

func TestAPlannerIgnoresOrPutsOffChanges(t *testing.T) {
	runs := 0
	planning := state.NewPlanning(state.Planner{
		Plan:    func(d *state.Draft) { state.List[*corev1.Pod](d, ""); runs++ },
		Ignores: func(_ state.Reader, c state.Change) bool { return c.Meta().GetName() == "idle" },
		Patience: func(_ state.Reader, changes []state.Change) time.Duration {
			if changes[len(changes)-1].Meta().GetName() == "urgent" {
				return 0
			}
			return time.Minute
		},
	})
	view := state.NewView(kinds.Schema())
	for _, step := range []struct {
		pod         string
		after, wake time.Duration
		runs        int
	}{
		{"first", 0, 0, 1},
		{"idle", 0, 0, 1},
		{"slow", 0, time.Minute, 1},
		{"slow", time.Second, time.Minute, 1},
		{"idle", time.Minute, 0, 2},
		{"urgent", time.Minute, 0, 3},
	} {
		view = with(t, view, pod("a", step.pod))
		d := draft(view)
		d.Now = noon.Add(step.after)
		if wake, err := planning.Settle(d); err != nil || runs != step.runs || max(wake.Sub(noon), 0) != step.wake {
			t.Errorf("%+v: %d runs, wake at %v, error %v", step, runs, wake, err)
		}
	}
}

func TestRecheckFindsWhatWasWronglyIgnored(t *testing.T) {
	planning := state.NewPlanning(state.Planner{
		Name:    "careless",
		Ignores: func(state.Reader, state.Change) bool { return true },
		Plan:    func(d *state.Draft) { d.Remove(pod("a", "unwanted"), "unwanted"); state.List[*corev1.Pod](d, "") },
	})
	view := with(t, state.NewView(kinds.Schema()), pod("a", "1"))
	for _, view := range []*state.View{view, with(t, view, pod("a", "unwanted"))} {
		d := draft(view)
		if _, err := planning.Settle(d); err != nil || len(d.Actions()) > 0 {
			t.Fatalf("the plan is %v, error %v", d.Actions(), err)
		}
		if err := planning.Recheck(d); (err != nil) != (view.Revision() == 2) {
			t.Errorf("at revision %d the check gives %v", view.Revision(), err)
		}
	}
}

func TestAShortcutKeepsTheReadsAndTimersOfTheLastWholeRun(t *testing.T) {
	start := draft(state.NewView(kinds.Schema())).Now
	var whole int
	planning := state.NewPlanning(state.Planner{Name: "lazy", Plan: func(d *state.Draft) {
		allEasy := func(changes []state.Change) bool {
			return !slices.ContainsFunc(changes, func(change state.Change) bool { return change.Meta().GetNamespace() != "easy" })
		}
		if !d.Shortcut(allEasy) {
			whole++
			state.List[*corev1.Pod](d, "")
			d.WakeAt(start.Add(time.Hour))
		}
	}})
	view := state.NewView(kinds.Schema())
	for i, step := range []struct {
		namespace string
		after     time.Duration
		whole     int
	}{{"easy", 0, 1}, {"easy", 0, 1}, {"hard", 0, 2}, {"easy", 0, 2}, {"easy", time.Hour, 3}} {
		view = with(t, view, pod(step.namespace, fmt.Sprint(i)))
		d := draft(view)
		d.Now = start.Add(step.after)
		wake, err := planning.Settle(d)
		if err != nil || whole != step.whole || wake.IsZero() != (step.after > 0) {
			t.Errorf("step %d: %d whole runs, wake at %v, error %v", i, whole, wake, err)
		}
	}
}
