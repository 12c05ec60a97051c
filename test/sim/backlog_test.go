package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/farm/scaling/forecast"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// The planners answer a pod that is like a waiting one without a whole pass. Here such pods arrive at farms that cannot
// take them all, and after each the farm checks that planners which remember nothing find no more to do.
func TestPodsThatJoinABacklogGetWhatAWholePassGives(t *testing.T) {
	const east = "template: {metadata: {labels: {zone: east}}}"
	rules := []string{"", "nodeSelector: {zone: east}", "nodeSelector: {zone: north}", highPriority}
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := newFarm(t)
			f.apply(priorityClass("high", "100"))
			f.setNodeSet("default", "min: 1, max: 2, "+east)
			f.apply(workload{kind: "Deployment", name: "w0", replicas: 1, weight: 2,
				pod: podAffinity("podAntiAffinity", "zone", "w3")}.manifest())
			f.run(time.Minute)
			switch seed % 4 {
			case 0:
				f.setFarm("paused: true")
			case 1:
				f.setNodeSet("default", "launch: false, max: 10, "+east)
			case 2:
				f.held[forecast.Join] = true
			}
			usual := workload{kind: "Deployment", replicas: 2, weight: 8 + random.IntN(14), pod: rules[random.IntN(len(rules))]}
			for range 12 {
				w := usual
				w.name = fmt.Sprint("w", 1+random.IntN(6))
				switch random.IntN(8) {
				case 0:
					w.weight = 1 + random.IntN(24)
				case 1:
					w.pod = rules[random.IntN(len(rules))]
				case 2:
					w.replicas = random.IntN(5)
				case 3:
					w.pod = strings.ReplaceAll(podRules[random.IntN(len(podRules))].pod, "SELF", w.name)
				}
				f.apply(w.manifest())
				f.run(time.Duration(random.IntN(3)) * time.Second)
			}
		})
	}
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
