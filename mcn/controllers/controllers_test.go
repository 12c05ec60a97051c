package controllers_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/controllers"
	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/controllers/namespace"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/test/scenario"
)

func TestScenarios(t *testing.T) {
	scenario.Run(t, "testdata/*.txt", controllers.Planners())
}

func TestNamespacesGetTheirDefaults(t *testing.T) {
	defaults := state.Planner{Name: "namespace-defaults", Plan: namespace.EnsureDefaults([]byte("the CA"))}
	scenario.Run(t, "testdata/namespace-defaults/*.txt", append(controllers.Planners(), defaults))
}

func TestMoreFaultsThanEventsStillComeToRest(t *testing.T) {
	f := scenario.NewFarm(t, append(controllers.Planners(), events.Planner()))
	f.Apply("ReplicaSet", "model", "{spec: {template: {spec: {nodeName: absent}}}}")
	const faults = 1100
	f.Change(func(d *state.Draft) error {
		for i := range faults {
			set := state.Edit(state.Get[*appsv1.ReplicaSet](d, "default", "model"))
			set.Name, set.UID = fmt.Sprint("copy", i), d.NewUID()
			d.Put(set, "test")
		}
		return nil
	})
	if told := len(state.List[*corev1.Event](f.View, "")); told < 2 || told >= faults {
		t.Errorf("%d faults left %d events", faults, told)
	}
}
