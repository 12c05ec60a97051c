package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// The planners answer a pod that is like a waiting one without a whole pass. Here many such pods arrive at farms that
// cannot take them all, and after each the farm checks that planners which remember nothing find no more to do.
func TestPodsThatJoinABacklogGetWhatAWholePassGives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newRandomFarm(t, true)
		s.apply(workload{kind: "Deployment", name: "shy", replicas: 2, weight: 1,
			pod: podAffinity("podAntiAffinity", "zone", "late3")}.manifest())
		switch s.draw(0, 2, "obstacle") {
		case 0:
			s.setFarm("paused: true")
		case 1:
			s.setNodeSet("default", "launch: false, max: 10")
		}
		s.run(time.Minute)
		rule := rapid.SampledFrom([]string{"", "", "nodeSelector: {zone: east}", "nodeSelector: {zone: north}", highPriority})
		usual := workload{kind: "Deployment", replicas: 2, weight: s.draw(8, 24, "usual weight"), pod: rule.Draw(t, "usual rule")}
		for range 10 {
			w := usual
			w.name = fmt.Sprint("late", s.draw(0, 5, "name"))
			switch s.draw(0, 7, "difference") {
			case 0:
				w.weight = s.draw(1, 24, "weight")
			case 1:
				w.pod = rule.Draw(t, "rule")
			case 2:
				w.replicas = s.draw(0, 4, "replicas")
			case 3:
				w.pod = strings.ReplaceAll(rapid.SampledFrom(podRules).Draw(t, "any rule").pod, "SELF", w.name)
			}
			s.apply(w.manifest())
			s.run(time.Duration(s.draw(0, 2, "pause")) * time.Second)
		}
	})
}

// fullFarm has one MCN, may not grow, and has some Deployments whose pods find no room. It returns a function that adds one.
func fullFarm(t *testing.T, waiting int) (f *farm, add func()) {
	f = newFarm(t)
	f.setNodeSet("default", "min: 1, max: 1, template: {metadata: {labels: {zone: east}}}")
	made := 0
	add = func() {
		made++
		f.apply(workload{kind: "Deployment", name: fmt.Sprint("w", made), replicas: 1, weight: 15}.manifest())
	}
	for range waiting + 1 {
		add()
	}
	f.run(time.Minute)
	return f, add
}

func TestAPodThatJoinsABacklogTakesNoWorkForTheOthers(t *testing.T) {
	allocations := func(waiting int) float64 {
		f, add := fullFarm(t, waiting)
		f.doubleCheck = false
		return testing.AllocsPerRun(3, func() {
			add()
			for d := f.settle(); len(d.Actions()) > 0; d = f.settle() {
				f.commit(d)
			}
		})
	}
	if few, many := allocations(20), allocations(200); many > 1.2*few {
		t.Errorf("a Deployment takes %.0f allocations behind 20 waiting pods, and %.0f behind 200", few, many)
	}
}

func TestABacklogDoesNotDelayALaunch(t *testing.T) {
	f, add := fullFarm(t, 3)
	f.setNodeSet("gpu", "max: 1, template: {metadata: {labels: {kubernetes.io/instanceType: gpu}}}")
	add()
	f.run(time.Minute)
	machines := len(state.List[*api.Machine](f.view, ""))

	f.apply(workload{kind: "Pod", name: "learner", weight: 15, container: "resources: {limits: {nvidia.com/gpu: 1}}"}.manifest())
	f.commit(f.settle())
	if now := len(state.List[*api.Machine](f.view, "")); now != machines+1 {
		pod := state.Get[*corev1.Pod](f.view, "default", "learner")
		t.Errorf("the first plan took the farm from %d machines to %d; the pod says %v", machines, now, pod.Status.Conditions)
	}
}
