package ledger

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

// Replica is told of each change once it is on disk.
type Replica interface {
	Apply(changes []txn.Change, revision uint64) error
	Reset(content []txn.Change, revision uint64) error
}

// fsm applies the log to bbolt. Raft replays its log after a restart, and what is already on disk is skipped.
type fsm struct {
	ctx      context.Context
	file     *file
	sizes    sizes
	revision atomic.Uint64
	// index is that of the last entry that was applied, and advanced holds a signal once that has changed the content.
	index    atomic.Uint64
	advanced chan struct{}
	// batches counts the batches and snapshots that were applied in this run, from the last of the replay on. written holds a
	// signal after each.
	batches atomic.Uint64
	written chan struct{}
	// snapshotBytes is about the size of the stored snapshot.
	snapshotBytes atomic.Int64
	// fail is told of an entry that could not be applied. No later entry is applied either, or this copy would
	// differ from the others.
	fail   func(error)
	broken atomic.Bool
	// restored is nil unless the member started on a file that is behind its snapshot: see restoreAtStart.
	restored chan struct{}

	// showing orders the calls to the replica, which is at the revision shown. That is past the disk's while borrowed.
	// Reseed has no replica, and so never holds the state in memory.
	showing  sync.Mutex
	replica  Replica
	shown    uint64
	borrowed atomic.Bool
}

// outcome is the answer to one transaction, whose revision is that of its first write, or to Latest.
type outcome struct {
	revision uint64
	err      error
}

// load gives the replica all that is on disk, unless it has borrowed a later state.
func (f *fsm) load() error {
	f.showing.Lock()
	defer f.showing.Unlock()
	defer f.file.releasePages()
	return f.file.view(func(tx *bbolt.Tx) error {
		state := appliedIn(tx)
		content, err := state.content()
		if err != nil {
			return err
		}
		f.sizes.reset(content)
		f.revision.Store(state.revision())
		f.index.Store(state.index())
		if state.revision() < f.shown {
			return nil
		}
		f.shown = state.revision()
		f.borrowed.Store(false)
		return f.replica.Reset(content, state.revision())
	})
}

// show gives the replica changes that are on disk.
func (f *fsm) show(changes []txn.Change, revision uint64) error {
	f.showing.Lock()
	if !f.borrowed.Load() {
		defer f.showing.Unlock()
		f.shown = revision
		return f.replica.Apply(changes, revision)
	}
	caughtUp := revision >= f.shown
	f.showing.Unlock()
	if !caughtUp {
		return nil
	}
	return f.load()
}

func (f *fsm) noteBatch() {
	f.batches.Add(1)
	wait.Nudge(f.written)
}

// Apply implements raft.FSM.
func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch implements raft.BatchingFSM.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	outcomes, before := make([]any, len(entries)), f.revision.Load()
	if !f.broken.Load() {
		err := f.awaitRestored(f.ctx)
		if err == nil {
			err = retryWhileFull(f.ctx, func() error { return f.apply(entries, outcomes) })
		}
		if err != nil {
			f.broken.Store(true)
			f.fail(fmt.Errorf("apply the ledger's log: %w", err))
		}
	}
	if f.broken.Load() {
		for i := range outcomes {
			outcomes[i] = outcome{err: txn.ErrUnknownOutcome}
		}
		return outcomes
	}
	// A snapshot in the middle of a replay would trim only a part of the log, and a full disk may have room for no second.
	if last := entries[len(entries)-1].Index; last >= f.index.Load() {
		f.index.Store(last)
		f.noteBatch()
	}
	if f.revision.Load() != before {
		wait.Nudge(f.advanced)
	}
	return outcomes
}

func (f *fsm) apply(entries []*raft.Log, outcomes []any) error {
	applied := f.index.Load()
	isNew := func(entry *raft.Log) bool { return entry.Type == raft.LogCommand && entry.Index > applied }
	if !slices.ContainsFunc(entries, isNew) {
		return nil
	}
	size := 0
	for _, entry := range entries {
		size += len(entry.Data)
	}
	var changes []txn.Change
	var revision uint64
	err := f.file.update(size, func(tx *bbolt.Tx) (err error) {
		state := appliedIn(tx)
		changes = nil
		for i, entry := range entries {
			// The disk has the last word: a commit whose sync failed may be there all the same.
			if !isNew(entry) || entry.Index <= state.index() {
				continue
			}
			outcomes[i], changes, err = applyEntry(state, entry, changes)
			if err != nil {
				return fmt.Errorf("entry %d: %w", entry.Index, err)
			}
		}
		revision = state.revision()
		return nil
	})
	switch {
	case err != nil || f.replica == nil || revision == f.revision.Load():
		return err
	case revision != f.revision.Load()+uint64(len(changes)):
		return f.load()
	}
	f.sizes.add(changes)
	f.revision.Store(revision)
	return f.show(changes, revision)
}

func applyEntry(state applied, entry *raft.Log, changes []txn.Change) (outcome, []txn.Change, error) {
	transaction, err := decodeTxn(entry.Data)
	if err == nil {
		err = state.meta.Put(indexKey, numberBytes(entry.Index))
	}
	if err != nil {
		return outcome{}, nil, err
	}
	if !state.holds(transaction.Conditions) {
		return outcome{err: txn.ErrConflict}, changes, nil
	}
	first := state.revision() + 1
	for _, write := range transaction.Writes {
		change, err := state.write(write)
		if err != nil {
			return outcome{}, nil, err
		}
		changes = append(changes, change)
	}
	return outcome{revision: first}, changes, nil
}
