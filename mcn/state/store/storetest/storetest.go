// Package storetest gives unit tests a store whose ledger is in memory.
package storetest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/kinds/registry"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store"
	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// The compressor and the decompressor each make a channel at their first use. One that was made in a synctest bubble
// could not be used in the next.
func init() {
	_ = state.Pack(make([]byte, 1<<16)).Open(func([]byte) error { return nil })
}

// Ledger is a ledger of one member with no disk.
type Ledger struct {
	// Leaderless makes the ledger behave as one that has lost its majority.
	Leaderless atomic.Bool

	replica  *store.Replica
	mu       sync.Mutex
	revision uint64
	values   map[txn.Key]txn.Change
	buckets  map[string]uint64
}

// New returns a store that holds a newly founded farm with no MCN, and then the objects, stored as they are.
func New(t testing.TB, objects ...state.Object) (*store.Store, *Ledger) {
	t.Helper()
	replica, err := store.NewReplica(kinds.Schema(), make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	ledger := &Ledger{replica: replica, values: map[txn.Key]txn.Change{}, buckets: map[string]uint64{}}
	s := store.New(replica, ledger)
	err = s.Update(t.Context(), func(d *state.Draft) error {
		err := registry.Found(d, registry.Founding{ID: string(d.NewUID()), PodCIDR: "10.64.0.0/14", ServiceCIDR: "10.68.0.0/16"})
		for _, obj := range objects {
			d.Put(state.Edit(obj), "test")
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return s, ledger
}

// Latest implements store.Ledger.
func (l *Ledger) Latest(context.Context) (uint64, error) {
	if l.Leaderless.Load() {
		return 0, txn.ErrNoLeader
	}
	return l.replica.View().Revision(), nil
}

// Commit implements store.Ledger.
func (l *Ledger) Commit(_ context.Context, transaction txn.Txn) (uint64, error) {
	if l.Leaderless.Load() {
		return 0, txn.ErrNoLeader
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range transaction.Conditions {
		if (c.Name == "" && l.buckets[c.Bucket] > c.Revision) || (c.Name != "" && l.values[c.Key].Revision != c.Revision) {
			return 0, txn.ErrConflict
		}
	}
	first := l.revision + 1
	var changes []txn.Change
	for _, write := range transaction.Writes {
		l.revision++
		change := txn.Change{Key: write.Key, Revision: l.revision, Value: write.Value, Previous: l.values[write.Key].Value}
		changes = append(changes, change)
		l.values[write.Key], l.buckets[write.Bucket] = change, l.revision
		if write.Value == nil {
			delete(l.values, write.Key)
		}
	}
	return first, l.replica.Apply(changes, l.revision)
}
