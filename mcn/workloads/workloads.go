// Package workloads lists the planners that turn declared workloads into pods. Each has a package of its own below this one.
package workloads

import (
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/workloads/cronjob"
	"github.com/micro-cloud-node/mcn/mcn/workloads/daemonset"
	"github.com/micro-cloud-node/mcn/mcn/workloads/deployment"
	"github.com/micro-cloud-node/mcn/mcn/workloads/disruption"
	"github.com/micro-cloud-node/mcn/mcn/workloads/eviction"
	"github.com/micro-cloud-node/mcn/mcn/workloads/garbage"
	"github.com/micro-cloud-node/mcn/mcn/workloads/job"
	"github.com/micro-cloud-node/mcn/mcn/workloads/namespace"
	"github.com/micro-cloud-node/mcn/mcn/workloads/replicaset"
	"github.com/micro-cloud-node/mcn/mcn/workloads/seats"
	"github.com/micro-cloud-node/mcn/mcn/workloads/statefulset"
)

// Planners returns the planners in the order that they must run in, all before placement.
func Planners() []state.Planner {
	return []state.Planner{
		{Name: "namespaces", Plan: namespace.Empty},
		{Name: "seats", Plan: seats.Plan, Ignores: seats.Ignores},
		{Name: "replicasets", Plan: replicaset.Plan},
		{Name: "deployments", Plan: deployment.Plan},
		{Name: "statefulsets", Plan: statefulset.Plan},
		{Name: "daemonsets", Plan: daemonset.Plan},
		{Name: "cronjobs", Plan: cronjob.Plan},
		{Name: "jobs", Plan: job.Plan, Ignores: job.Ignores},
		{Name: "taints", Plan: eviction.DateTaints},
		{Name: "eviction", Plan: eviction.Plan, Ignores: eviction.Ignores},
		{Name: "garbage", Plan: garbage.Plan, Ignores: garbage.Ignores},
		{Name: "budgets", Plan: disruption.Plan},
	}
}
