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
	// Last is true of a planner that must not act on a half-made plan. It sits out each round in which one before it writes.
	Last bool
}

// dependencies are what one run of a planner depended on.
type dependencies struct {
	types []*Type
	wake  time.Time
}

func (d *Draft) noteRead(t *Type) {
	if d.tracking != nil && !slices.Contains(d.tracking.types, t) {
		d.tracking.types = append(d.tracking.types, t)
	}
}

// WakeAt asks for the running planner to run again at a time, even if nothing changes.
// The request lasts until the planner's next run. A time that is not in the future is ignored.
func (d *Draft) WakeAt(t time.Time) {
	if d.tracking != nil && t.After(d.Now) {
		d.tracking.wake = earliest(d.tracking.wake, t)
	}
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// maxRounds bounds how often one planner may answer another within a plan.
const maxRounds = 20

// Planning runs planners over successive drafts. It skips a planner that
// wrote nothing last time, until a kind that it read changes or its timer is due.
type Planning struct {
	planners []Planner
	// quiet holds what each planner read when it last wrote nothing, and base the view of that time.
	quiet []*dependencies
	base  *View
}

// NewPlanning prepares to run the planners in the given order.
func NewPlanning(planners ...Planner) *Planning {
	return &Planning{planners: planners, quiet: make([]*dependencies, len(planners))}
}

// Settle runs the planners until none has more to write. It returns when they next
// want to run, or the zero time. It fails if they keep answering each other;
// the draft then holds what they wrote so far.
func (p *Planning) Settle(d *Draft) (time.Time, error) {
	p.wake(func(t *Type) bool { return p.base == nil || p.base.tables[t] != d.base.tables[t] }, d.Now)
	p.base = d.base
	// What was quiet about this draft's writes says nothing if they are never committed.
	defer p.wake(func(t *Type) bool { return d.tables[t] != d.base.tables[t] }, time.Time{})

	var busy string
	for range maxRounds {
		if busy = p.round(d); busy == "" {
			var next time.Time
			for _, reads := range p.quiet {
				next = earliest(next, reads.wake)
			}
			return next, nil
		}
	}
	return time.Time{}, fmt.Errorf("planner %s does not settle; its last action was %s", busy, d.actions[len(d.actions)-1])
}

// round runs each planner that is not quiet, and names the last one that wrote.
func (p *Planning) round(d *Draft) (busy string) {
	for i, planner := range p.planners {
		if p.quiet[i] != nil || (planner.Last && busy != "") {
			continue
		}
		before := len(d.actions)
		reads := &dependencies{}
		d.tracking = reads
		planner.Plan(d)
		d.tracking = nil
		if len(d.actions) == before {
			p.quiet[i] = reads
			continue
		}
		busy = planner.Name
		written := map[*Type]bool{}
		for _, action := range d.actions[before:] {
			written[action.Type] = true
		}
		p.wake(func(t *Type) bool { return written[t] }, time.Time{})
	}
	return busy
}

func (p *Planning) wake(changed func(*Type) bool, now time.Time) {
	for i, reads := range p.quiet {
		if reads != nil && (slices.ContainsFunc(reads.types, changed) || (!reads.wake.IsZero() && !now.Before(reads.wake))) {
			p.quiet[i] = nil
		}
	}
}
