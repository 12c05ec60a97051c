package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const enqueueTimeout = 30 * time.Second

// leadership is who leads, as this member sees it.
type leadership struct {
	leader string
	// client calls the leader, when that is another member.
	client *leaderClient
	// term is set while this member leads and has applied all that earlier leaders committed.
	term *Term
	// since is when the leader last changed. changed is closed when the leadership is replaced.
	since   time.Time
	changed <-chan struct{}
}

func (l *Ledger) current() leadership {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leadership
}

func (l *Ledger) setLeadership(leader string, term *Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.leadership.term; old != nil {
		old.end()
	}
	l.leadershipChanged.Notify()
	l.leadership = leadership{
		leader: leader, client: newLeaderClient(l.network, leader), term: term,
		since: time.Now(), changed: l.leadershipChanged.Next(),
	}
	wait.Nudge(l.fsm.written) // for reportSize
}

// mustStandAside reports whether this member's disk is stuck, and the other voters are a majority without it.
// It then sends no heartbeat and asks for no vote, so that they elect one of themselves.
func (l *Ledger) mustStandAside() bool {
	return l.disk.stuck() && l.started.Load() && len(l.otherVoters()) > 1
}

// offerLead asks raft to hand the lead to another voter, if this member has it.
func (l *Ledger) offerLead() {
	if l.started.Load() && l.raft.State() == raft.Leader && len(l.otherVoters()) > 0 {
		go l.raft.LeadershipTransfer()
	}
}

func (l *Ledger) otherVoters() (ids []string) {
	for id, votes := range l.Servers() {
		if votes && id != l.id {
			ids = append(ids, id)
		}
	}
	return ids
}

// IsOnlyVoter reports whether every acknowledged write is certain to be in this member's copy, with a leader or without.
func (l *Ledger) IsOnlyVoter() bool { return l.Servers()[l.id] && len(l.otherVoters()) == 0 }

func (l *Ledger) followLeadership(hold <-chan struct{}) {
	// A buffer of one is enough, because an observation only prompts the loop to read raft's state.
	cues := make(chan raft.Observation, 1)
	l.raft.RegisterObserver(raft.NewObserver(cues, false, func(o *raft.Observation) bool {
		_, isLeader := o.Data.(raft.LeaderObservation)
		return isLeader
	}))
	defer l.setLeadership("", nil)
	for {
		diskChanged := l.disk.changed.Next()
		_, id := l.raft.LeaderWithID()
		if string(id) == l.id && l.mustStandAside() {
			id = "" // raft waits for the disk, and cannot step down by itself
		}
		leader, number, was := string(id), l.raft.CurrentTerm(), l.current()
		if leader != was.leader || (leader == l.id && (was.term == nil || was.term.number != number)) {
			l.setLeadership(leader, nil)
			if leader == l.id && hold == nil {
				began := l.beginTerm(number, diskChanged)
				if !began && l.ctx.Err() == nil {
					continue
				}
			}
		}
		select {
		case <-l.ctx.Done():
			return
		case <-cues:
		case <-diskChanged:
		case <-hold:
			hold = nil
		}
	}
}

// beginTerm waits until all that is committed has been applied. It gives up when the disk changes, as this member may
// then have to stand aside, and must learn who leads in its place.
func (l *Ledger) beginTerm(number uint64, diskChanged <-chan struct{}) bool {
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	go func() {
		wait.For(ctx, diskChanged)
		cancel()
	}()
	err := l.fsm.awaitRestored(ctx)
	if err == nil {
		err = l.wait(ctx, l.raft.Barrier(0))
	}
	if err != nil {
		// Raft refuses everything while it hands the lead over, which takes a moment and may fail.
		time.Sleep(retryPause)
		return false
	}
	l.awaitTrim(ctx)
	term := &Term{ledger: l, number: number, Began: time.Now()}
	term.ctx, term.end = context.WithCancel(l.ctx)
	l.setLeadership(l.id, term)
	return true
}

// Term is one unbroken spell as leader. Once it is over its writes fail,
// so a plan made by a deposed leader is never committed by its successor.
type Term struct {
	Began time.Time

	ledger *Ledger
	number uint64
	ctx    context.Context
	end    context.CancelFunc
}

// Leading returns the present term, or nil when this member does not lead.
func (l *Ledger) Leading() *Term { return l.current().term }

// AwaitTerm returns once this member leads.
func (l *Ledger) AwaitTerm(ctx context.Context) (*Term, error) {
	for {
		now := l.current()
		if now.term != nil {
			return now.term, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-now.changed:
		}
	}
}

// Context returns a context that also ends with the term.
func (t *Term) Context(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (t *Term) over() bool { return t.ctx.Err() != nil || t.ledger.raft.CurrentTerm() != t.number }

// Commit implements store.Ledger.
func (t *Term) Commit(ctx context.Context, transaction txn.Txn) (uint64, error) {
	return t.commit(ctx, encodeTxn(transaction))
}

func (t *Term) commit(ctx context.Context, entry []byte) (uint64, error) {
	future, err := t.propose(entry)
	if err != nil {
		return 0, err
	}
	result := t.awaitOutcome(ctx, future)
	return result.revision, result.err
}

// commitEach proposes all the entries before it waits for any, so that raft can store them with one sync.
func (t *Term) commitEach(ctx context.Context, entries [][]byte) []outcome {
	results, futures := make([]outcome, len(entries)), make([]raft.ApplyFuture, len(entries))
	for i, entry := range entries {
		if ctx.Err() != nil {
			results[i].err = txn.ErrNoLeader // it was not proposed, so it may be sent again
			continue
		}
		futures[i], results[i].err = t.propose(entry)
	}
	for i, future := range futures {
		if future != nil {
			results[i] = t.awaitOutcome(ctx, future)
		}
	}
	return results
}

func (t *Term) propose(entry []byte) (raft.ApplyFuture, error) {
	transaction, err := checkEntry(entry)
	if err != nil {
		return nil, err
	}
	if t.over() {
		return nil, txn.ErrNoLeader
	}
	if err := t.ledger.admit(transaction); err != nil {
		return nil, err
	}
	// Raft's queue fills only while its disk does not answer, and then callers must not pile up behind it.
	return t.ledger.raft.Apply(entry, enqueueTimeout), nil
}

func (t *Term) awaitOutcome(ctx context.Context, future raft.ApplyFuture) outcome {
	err := t.ledger.wait(ctx, future)
	switch {
	case errors.Is(err, raft.ErrEnqueueTimeout):
		return outcome{err: txn.ErrNoLeader}
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return outcome{err: txn.ErrNoLeader}
	case err != nil:
		return outcome{err: fmt.Errorf("%w (%w)", txn.ErrUnknownOutcome, err)}
	}
	return future.Response().(outcome)
}

// Servers is Ledger.Servers.
func (t *Term) Servers() map[string]bool { return t.ledger.Servers() }

// Contact returns what this leader has heard from a member.
func (t *Term) Contact(memberID string) Contact { return t.ledger.contacts.get(memberID) }

// Add starts copying the log to a member, which gets no vote.
func (t *Term) Add(memberID string) error {
	return t.reconfigure("add", memberID, t.ledger.raft.AddNonvoter(raft.ServerID(memberID), raft.ServerAddress(memberID), 0, 0))
}

// Promote gives a member a vote.
func (t *Term) Promote(memberID string) error {
	return t.reconfigure("promote", memberID, t.ledger.raft.AddVoter(raft.ServerID(memberID), raft.ServerAddress(memberID), 0, 0))
}

// Demote takes a member's vote away.
func (t *Term) Demote(memberID string) error {
	return t.reconfigure("demote", memberID, t.ledger.raft.DemoteVoter(raft.ServerID(memberID), 0, 0))
}

// Remove stops copying the log to a member.
func (t *Term) Remove(memberID string) error {
	defer t.ledger.contacts.forget(memberID)
	return t.reconfigure("remove", memberID, t.ledger.raft.RemoveServer(raft.ServerID(memberID), 0, 0))
}

// HandOver makes another voter the leader, which ends the term.
func (t *Term) HandOver(memberID string) error {
	return t.reconfigure("hand the lead to", memberID,
		t.ledger.raft.LeadershipTransferToServer(raft.ServerID(memberID), raft.ServerAddress(memberID)))
}

func (t *Term) reconfigure(verb, memberID string, future raft.Future) error {
	if err := t.ledger.wait(context.Background(), future); err != nil {
		return fmt.Errorf("%s member %s: %w", verb, memberID, err)
	}
	return nil
}
