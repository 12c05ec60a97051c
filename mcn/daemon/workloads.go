package daemon

import (
	"context"

	"github.com/micro-cloud-node/mcn/mcn/autoscaler"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/store"
	"github.com/micro-cloud-node/mcn/mcn/workloads"
	"github.com/micro-cloud-node/mcn/mcn/workloads/namespace"
)

func wireWorkloads(n *node) error {
	n.plan(state.Planner{Name: "furnish", Plan: namespace.Furnish(n.caPEM)})
	n.plan(workloads.Planners()...)
	n.lead("autoscaler", func(ctx context.Context, s *store.Store) error { return autoscaler.Run(ctx, s, n.usage) })
	return nil
}
