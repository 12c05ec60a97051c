package store

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/txn"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

// Replica follows the ledger. Reading it sends no message and works with no leader.
type Replica struct {
	// schema has only the built-in types. Each view has its own, with those that it defines.
	schema *state.Schema
	sealer atomic.Pointer[Sealer]

	mu          sync.Mutex
	view        *state.View
	changed     wait.Broadcast
	history     history
	subscribers subscribers
}

// NewReplica returns an empty replica, with data keys as UseKeys takes them.
func NewReplica(schema *state.Schema, dataKeys ...[]byte) (*Replica, error) {
	r := &Replica{schema: schema, view: state.NewView(schema), subscribers: subscribers{}}
	return r, r.UseKeys(dataKeys...)
}

// View returns the local state, which may be behind the farm's.
func (r *Replica) View() *state.View {
	view, _ := r.Watch()
	return view
}

// Watch returns the local state, and a channel that is closed when there is a newer one.
func (r *Replica) Watch() (*state.View, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.view, r.changed.Next()
}

// Until returns the first view for which a condition holds.
func (r *Replica) Until(ctx context.Context, holds func(*state.View) bool) (*state.View, error) {
	for {
		view, changed := r.Watch()
		if holds(view) {
			return view, nil
		}
		if !wait.For(ctx, changed) {
			return view, context.Cause(ctx)
		}
	}
}

// Await returns once the local state has reached a revision.
func (r *Replica) Await(ctx context.Context, revision uint64) error {
	_, err := r.Until(ctx, func(v *state.View) bool { return v.Revision() >= revision })
	return err
}

// Apply takes the ledger's next changes. Only the ledger calls it and Reset, one call at a time.
func (r *Replica) Apply(changes []txn.Change, revision uint64) error {
	if err := r.unseal(changes); err != nil {
		return err
	}
	was := r.View()
	view, err := was.Apply(changes, revision)
	if err != nil {
		return err
	}
	// This batch is left out, since every watcher is about to read it.
	for _, kind := range r.history.kinds {
		kind.compress(&r.mu)
	}
	r.advance(view, func() { r.history.add(was.Schema(), view.Schema(), changes) })
	return nil
}

// Reset replaces everything with the ledger's whole content.
func (r *Replica) Reset(content []txn.Change, revision uint64) error {
	if err := r.unseal(content); err != nil {
		return err
	}
	view, err := state.Load(r.schema, content, revision)
	if err != nil {
		return err
	}
	r.advance(view, func() { r.history = history{start: revision} })
	return nil
}

func (r *Replica) advance(view *state.View, record func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record()
	r.subscribers.notify(r.view, view)
	r.view = view
	r.changed.Notify()
}
