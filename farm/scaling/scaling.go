// Package scaling holds the planners that decide which machines the farm launches and retires, and which pods
// are preempted when it cannot grow. They only write records: package launcher calls the cloud, and package
// scheduler binds pods to MCNs.
//
// planScaling states the order of the steps. The steps share three models: a scheduler.Snapshot of which pod
// is on which MCN, the fleet of NodeSets and machines, and the demand of the pods that have no room.
//
// Many functions answer a yes-or-no question with a reason that users will read. An empty reason means no.
package scaling

import (
	"sync"

	"github.com/micro-cloud-node/mcn/farm/scaling/spread"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/scheduler"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Planners go after those that make pods, so that a pod is placed in the commit that creates it.
func Planners() []state.Planner {
	return []state.Planner{
		{Name: "org", Plan: planOrg},
		{Name: "marks", Plan: planNodeLabels},
		{Name: "units", Plan: planUnits},
		{Name: "filling", Plan: planRebalance, Last: true},
		scheduler.Planner(),
		{Name: "scaling", Plan: new(scaler).plan, Last: true, Patience: planDelay},
		{Name: "operator-evictions", Plan: planOperatorEvictions, Last: true},
		preemptionPlanner(),
	}
}

// steps are the parts of one pass of the scaling planner.
type steps struct {
	fleet         *fleet
	demand        *demand
	monitor       *machineMonitor
	interruptions *interruptions
	scaleUp       *scaleUp
	roomMaker     *roomMaker
	migrator      *migrator
	scaleDown     *scaleDown
	drainer       *drainer
	consolidator  *consolidator
	// podWriter is made when it is first needed, as most passes write no pod.
	podWriter func() *scheduler.PodWriter
}

// planScaling is one pass. A step that retires a machine, or starts or ends a drain, ends the pass: the
// snapshot is then out of date, and the step's writes make the planner run again with a fresh one.
// It returns the backlog if the pass finds the farm at a standstill.
func planScaling(d *state.Draft) *scheduler.Backlog {
	snapshot := scheduler.NewSnapshot(d)
	// Users are told why a pod waits now, so this comes before the snapshot is moved into the future.
	refusals := scheduler.ExplainWaiting(snapshot)
	awaited := awaitedNodes(snapshot)
	s := newSteps(d, snapshot)
	// Moves that spread pods are judged on the farm as it is, too.
	givenUp, busy := spread.Review(d, snapshot, s.podWriter)
	if givenUp {
		return nil
	}
	var move *spread.Move
	if !busy {
		move = nextSpread(d, snapshot)
	}
	s.fleet.load()
	defer s.fleet.save()

	// Machines that have failed, or that the cloud is taking back.
	retired := s.monitor.checkMachines()
	if retired {
		return nil
	}
	interrupted := s.interruptions.drainInterrupted()
	if interrupted {
		return nil
	}

	// Which pods will still have no room once all that is under way has finished.
	s.fleet.expectGPUs()
	s.demand.lookAhead(s.fleet)
	s.roomMaker.planDisplacements()

	// Room for them: keep draining MCNs, launch machines, move other pods.
	cancelled := s.drainer.reconsiderDrains()
	if cancelled {
		return nil
	}
	s.roomMaker.relaxStickyGroups()
	s.scaleUp.grow()
	s.roomMaker.startDisplacements()
	s.roomMaker.advanceRequests()

	// MCNs that are to leave.
	migrated := s.migrator.migrate()
	if migrated {
		return nil
	}
	replaced := s.consolidator.advance()
	if replaced {
		return nil
	}
	shrunk := s.scaleDown.shrink()
	if shrunk {
		return nil
	}
	s.drainer.advanceDrains()
	s.interruptions.excludeFromBalancer()

	// A farm at rest may be made cheaper, or its pods better spread.
	launched := s.consolidator.consider()
	if launched {
		return nil
	}
	if move != nil && !s.fleet.changing() {
		move.Start(d, s.podWriter())
	}

	// What users see.
	s.scaleUp.countWouldLaunch()
	s.demand.reportWaiting(refusals, awaited, s.podWriter)
	s.scaleUp.reportSets()

	if !s.atStandstill() {
		return nil
	}
	return snapshot.Backlog(d, s.demand.unplaced)
}

// newSteps gives each part the others that it uses. A part uses only those that are made before it.
func newSteps(d *state.Draft, snapshot *scheduler.Snapshot) steps {
	f := &fleet{d: d, snapshot: snapshot, spec: &lookup.Farm(d).Spec}
	dm := &demand{d: d, snapshot: snapshot, outlook: map[*scheduler.Pod]string{}}
	limit := &replacementLimit{d: d, snapshot: snapshot, fleet: f, demand: dm}
	up := &scaleUp{d: d, snapshot: snapshot, fleet: f, demand: dm, replacementLimit: limit}
	dr := &drainer{d: d, snapshot: snapshot, fleet: f, demand: dm, scaleUp: up}
	down := &scaleDown{d: d, snapshot: snapshot, fleet: f, demand: dm, scaleUp: up, drainer: dr}
	podWriter := sync.OnceValue(func() *scheduler.PodWriter { return scheduler.NewPodWriter(d) })
	return steps{
		fleet:         f,
		demand:        dm,
		scaleUp:       up,
		drainer:       dr,
		podWriter:     podWriter,
		monitor:       &machineMonitor{d: d, snapshot: snapshot, fleet: f},
		interruptions: &interruptions{d: d, snapshot: snapshot, fleet: f, scaleUp: up, drainer: dr},
		migrator:      &migrator{d: d, snapshot: snapshot, fleet: f, demand: dm, scaleUp: up, drainer: dr},
		scaleDown:     down,
		consolidator:  &consolidator{d: d, snapshot: snapshot, fleet: f, demand: dm, scaleUp: up, scaleDown: down, drainer: dr},
		roomMaker:     &roomMaker{d: d, snapshot: snapshot, fleet: f, demand: dm, scaleUp: up, podWriter: podWriter},
	}
}
