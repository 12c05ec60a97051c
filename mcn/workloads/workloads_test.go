package workloads_test

import (
	"testing"

	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/workloads"
	"github.com/micro-cloud-node/mcn/mcn/workloads/namespace"
	"github.com/micro-cloud-node/mcn/mcn/workloads/scenario"
)

func TestScenarios(t *testing.T) {
	scenario.Run(t, "testdata/*.txt", workloads.Planners())
}

func TestNamespacesAreFurnished(t *testing.T) {
	furnish := state.Planner{Name: "furnish", Plan: namespace.Furnish([]byte("the CA"))}
	scenario.Run(t, "testdata/furnished/*.txt", append(workloads.Planners(), furnish))
}
