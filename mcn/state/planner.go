package state

import (
	"fmt"
	"slices"
	"time"
)

// Planner is a pure function from the state and the time to actions, which it
// writes to a draft. It must write nothing when there is nothing to change.
type Planner struct {
	Name string
	Plan func(*Draft)
	// Last is true of a planner that must see the others' finished work. It is
	// skipped in any round in which an earlier planner wrote.
	Last bool
	// Ignores, if set, reports whether a change cannot give the planner work, so that it need not run for it.
	Ignores func(Reader, Change) bool
	// Patience, if set, says how long the planner's run may be delayed after
	// some changes, to batch those that are not urgent.
	Patience func(Reader, []Change) time.Duration
}

// WakeAt asks for the running planner to run again at a time, even if nothing changes.
// The request lasts until the planner's next run. A time that is not in the future is ignored.
func (d *Draft) WakeAt(t time.Time) {
	if d.run != nil && t.After(d.Now) {
		d.run.wake = earliest(d.run.wake, t)
	}
}

// Due reports whether a time has come. If it has not, the running planner runs again when it does.
func (d *Draft) Due(t time.Time) bool {
	d.WakeAt(t)
	return !t.After(d.Now)
}

// Unfinished says that the running planner has left work for the next plan.
func (d *Draft) Unfinished() {
	if d.run != nil {
		d.run.wake = d.Now
	}
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// maxRounds bounds the rounds of one plan, in case planners keep undoing each other's writes.
const maxRounds = 20

// Planning runs planners over successive drafts. It skips a planner that wrote
// nothing last time, until something that it read changes or its timer is due.
type Planning struct {
	planners []Planner
	idle     []*idleState
}

// idleState records a state in which a planner ran and had nothing to write, and what it read there. The planner need
// not run again until one of those things changes. That holds even if the state is never committed.
type idleState struct {
	dependencies
	mark mark
	// schema is the one that the planner saw. Under another there may be kinds that it has yet to read.
	schema *Schema
	// deferredUntil is when the planner must run for changes that its Patience let wait. It is zero while there are none.
	deferredUntil time.Time
}

// NewPlanning prepares to run the planners in the given order.
func NewPlanning(planners ...Planner) *Planning {
	return &Planning{planners: planners, idle: make([]*idleState, len(planners))}
}

// Settle runs the planners until none has more to write. It returns when they next
// want to run, or the zero time. It fails if they keep answering each other;
// the draft then holds what they wrote so far.
func (p *Planning) Settle(d *Draft) (time.Time, error) {
	var busy string
	for range maxRounds {
		busy = p.round(d)
		if busy == "" {
			var next time.Time
			for _, c := range p.idle {
				next = earliest(next, earliest(c.wake, c.deferredUntil))
			}
			return next, nil
		}
	}
	return time.Time{}, fmt.Errorf("planner %s does not settle; its last action was %s", busy, d.actions[len(d.actions)-1])
}

// Recheck is for tests. Given a settled draft with no actions, it fails if a planner that skips nothing finds work.
func (p *Planning) Recheck(d *Draft) error {
	if _, err := NewPlanning(p.planners...).Settle(d); err != nil || len(d.actions) == 0 {
		return err
	}
	return fmt.Errorf("no planner was woken to %s", d.actions[0])
}

// round runs each planner that may have work, and names the last one that wrote.
func (p *Planning) round(d *Draft) (busy string) {
	for i := range p.planners {
		planner := &p.planners[i]
		if planner.Last && busy != "" {
			continue
		}
		r := p.idle[i].nextRun(d, planner)
		if r == nil {
			continue
		}
		before := len(d.actions)
		r.turn.planner = planner.Name
		d.run = r
		planner.Plan(d)
		d.run = nil
		if r.idle != nil {
			r.add(r.idle)
		}
		switch {
		case len(d.actions) == before:
			p.idle[i] = &idleState{dependencies: r.dependencies, mark: d.mark(r.types), schema: d.Schema()}
		case r.idle == nil:
			p.idle[i], busy = nil, planner.Name
		default:
			// The last idle state is kept, so the next run sees these changes again, along with those that this run made.
			busy = planner.Name
		}
	}
	return busy
}

// nextRun returns nil if the planner need not run now.
func (c *idleState) nextRun(d *Draft, planner *Planner) *run {
	due := func(t time.Time) bool { return !t.IsZero() && !d.Now.Before(t) }
	if c == nil || c.schema != d.Schema() || due(c.wake) || due(c.deferredUntil) {
		return &run{}
	}
	changes, known := d.since(c.mark, c.types)
	if !known {
		return &run{}
	}
	if len(changes) == 0 {
		return nil
	}
	if planner.Ignores != nil {
		changes = slices.DeleteFunc(changes, func(change Change) bool { return planner.Ignores(d, change) })
		if len(changes) == 0 {
			c.mark = d.mark(c.types)
			return nil
		}
	}
	if planner.Patience != nil {
		if patience := planner.Patience(d, changes); patience > 0 {
			c.deferredUntil = earliest(c.deferredUntil, d.Now.Add(patience))
			return nil
		}
	}
	if slices.ContainsFunc(changes, func(change Change) bool { return !c.narrow(change) }) {
		return &run{last: &c.dependencies, changes: changes}
	}
	return &run{last: &c.dependencies, idle: &c.dependencies, changes: changes}
}
