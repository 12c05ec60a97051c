package ledger

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

const (
	// electionWait is how long callers wait for a new leader. Once none has come for that long, they fail at once.
	electionWait = 5 * time.Second
	retryPause   = 25 * time.Millisecond

	commitPath = "/v1/ledger/commit"
	batchPath  = "/v1/ledger/batch"
	latestPath = "/v1/ledger/latest"
)

// WithLeader calls local while this member leads, and otherwise remote with the leader's ID.
// It waits out an election, and tries again when a call returns txn.ErrNoLeader.
func (l *Ledger) WithLeader(
	ctx context.Context, local func(*Term) error, remote func(ctx context.Context, leaderID string) error,
) error {
	return l.withLeaderClient(ctx, local, func(ctx context.Context, leader *leaderClient) error {
		return remote(ctx, leader.leaderID)
	})
}

func (l *Ledger) withLeaderClient(ctx context.Context, local func(*Term) error, remote func(context.Context, *leaderClient) error) error {
	deadline := time.Now().Add(electionWait)
	for {
		now := l.current()
		err := txn.ErrNoLeader
		switch {
		case now.term != nil:
			err = local(now.term)
		case now.leader == "":
			if time.Since(now.since) > electionWait {
				return err
			}
		case now.leader != l.id:
			err = callUntilChange(ctx, now, remote)
		}
		if !errors.Is(err, txn.ErrNoLeader) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-now.changed:
		case <-time.After(retryPause):
		}
	}
}

// callUntilChange calls the leader, and cancels the call shortly after the leader changes, as a call to a machine
// without power would hang. The short delay lets a leader that handed over in good order still answer.
func callUntilChange(ctx context.Context, now leadership, remote func(context.Context, *leaderClient) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-now.changed:
			time.AfterFunc(heartbeatTimeout/2, cancel)
		case <-ctx.Done():
		}
	}()
	return remote(ctx, now.client)
}

// Commit implements store.Ledger on any member.
func (l *Ledger) Commit(ctx context.Context, transaction txn.Txn) (first uint64, err error) {
	if l.fsm.borrowed.Load() {
		return 0, borrowingError{}
	}
	entry := encodeTxn(transaction)
	err = l.withLeaderClient(ctx, func(t *Term) (err error) {
		first, err = t.commit(ctx, entry)
		return err
	}, func(ctx context.Context, leader *leaderClient) (err error) {
		first, err = leader.commit(ctx, entry)
		return err
	})
	return first, err
}

// Latest implements store.Ledger on any member.
func (l *Ledger) Latest(ctx context.Context) (revision uint64, err error) {
	err = l.withLeaderClient(ctx, func(t *Term) (err error) {
		revision, err = t.Latest(ctx)
		return err
	}, func(ctx context.Context, leader *leaderClient) (err error) {
		revision, err = leader.latest(ctx)
		return err
	})
	return revision, err
}

// Register adds the leader's side of Commit and Latest, and the state to borrow, to the routes that members may call.
func (l *Ledger) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET "+statePath, l.serveState)
	mux.Handle("GET "+latestPath, l.answer(serveLatest))
	mux.Handle("POST "+commitPath, l.answer(serveCommit))
	mux.Handle("POST "+batchPath, l.answer(serveBatch))
}

func (l *Ledger) answer(handle func(*Term, *http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer := outcome{err: txn.ErrNoLeader}.reply()
		if term := l.Leading(); term != nil {
			answer = handle(term, r)
		}
		w.WriteHeader(answer.status)
		_, _ = w.Write(answer.body)
	}
}

func serveLatest(t *Term, r *http.Request) reply {
	revision, err := t.Latest(r.Context())
	return outcome{revision, err}.reply()
}

func serveCommit(t *Term, r *http.Request) reply {
	entry, err := io.ReadAll(io.LimitReader(r.Body, maxEntry+1))
	if err != nil {
		return outcome{err: err}.reply()
	}
	first, err := t.commit(r.Context(), entry)
	return outcome{first, err}.reply()
}

// serveBatch commits each write as a transaction of its own, so one that fails does not affect the others.
func serveBatch(t *Term, r *http.Request) reply {
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxEntry))
	if err != nil {
		return outcome{err: err}.reply()
	}
	entries, err := decodeEntries(body)
	if err != nil {
		return outcome{err: err}.reply()
	}
	return reply{http.StatusOK, encodeOutcomes(t.commitEach(r.Context(), entries))}
}
