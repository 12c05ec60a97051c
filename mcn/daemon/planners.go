package daemon

import (
	"github.com/micro-cloud-node/mcn/farm/machinesettings"
	"github.com/micro-cloud-node/mcn/farm/membership"
	"github.com/micro-cloud-node/mcn/farm/scaling"
	"github.com/micro-cloud-node/mcn/farm/scaling/signals"
	"github.com/micro-cloud-node/mcn/lb/endpoints"
	"github.com/micro-cloud-node/mcn/lb/ingress"
	"github.com/micro-cloud-node/mcn/mcn/controllers"
	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/controllers/namespace"
	"github.com/micro-cloud-node/mcn/mcn/controllers/tokensecret"
	"github.com/micro-cloud-node/mcn/mcn/kinds/registry"
	"github.com/micro-cloud-node/mcn/mcn/node/images"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/storage/backups"
	"github.com/micro-cloud-node/mcn/storage/binding"
	"github.com/micro-cloud-node/mcn/storage/move"
	"github.com/micro-cloud-node/mcn/storage/standby"
)

// orderedPlanners lists every planner in the order in which the master runs them. Each sees the writes of those before it.
func (n *node) orderedPlanners() (all []state.Planner) {
	all = append(all, state.Planner{Name: "protocol", Plan: membership.PlanProtocol})
	all = append(all, images.Planner(), machinesettings.Planner())
	all = append(all, endpoints.Planner())
	// Signals change replica counts, so they come before the controllers that act on those.
	all = append(all, signals.Planner())
	all = append(all, state.Planner{Name: "namespace-defaults", Plan: namespace.EnsureDefaults(n.caPEM)})
	all = append(all, tokensecret.Planner(n.caPEM, n.tokens.SecretToken))
	all = append(all, state.Planner{Name: "front-proxy", Plan: n.aggregation.Credentials.Publish})
	all = append(all, controllers.Planners()...)
	// Claims are bound after pods are made, and before pods are placed.
	all = append(all, binding.Planners()...)
	all = append(all, scaling.Planners()...)
	all = append(all, move.Planner(), standby.Planner())
	all = append(all, backups.Planner())
	all = append(all, state.Planner{Name: "ingresses", Plan: ingress.PlanStatus})
	all = append(all, events.Planner())
	all = append(all, state.Planner{Name: "built-in-roles", Plan: registry.UpgradeRoles})
	all = append(all, state.Planner{Name: "roles", Plan: registry.AggregateRoles})
	return all
}
