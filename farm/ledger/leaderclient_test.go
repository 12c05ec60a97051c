package ledger

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
	"github.com/micro-cloud-node/mcn/test/poll"
)

func TestWritesInABatchEndAsTheyDoOneByOne(t *testing.T) {
	const limit = 32 << 10
	absent := txn.Condition{Key: key("x")}
	entries := [][]byte{
		encodeTxn(set("x", "1", absent)),
		encodeTxn(set("x", "2", absent)),
		encodeTxn(set(strings.Repeat("n", bbolt.MaxKeySize), "1")),
		encodeTxn(set("large", strings.Repeat("v", limit))),
		{entryTxn + 1},
		encodeTxn(set("y", "1")),
	}
	newClient := func() *leaderClient {
		leader := start(t, &sync.Map{}, "a", t.TempDir(), true, func(config *Config) { config.Limit = limit })
		leader.commit(t, set("first", "1"))
		return newLeaderClient(leader, "a")
	}
	together, single := newClient().sendWrites(t.Context(), entries), newClient()
	for i, entry := range entries {
		alone := single.sendWrites(t.Context(), [][]byte{entry})[0]
		if together[i].revision != alone.revision || fmt.Sprint(together[i].err) != fmt.Sprint(alone.err) {
			t.Errorf("write %d gives %+v in a batch, and %+v alone", i, together[i], alone)
		}
	}
	if !errors.Is(together[1].err, txn.ErrConflict) || !errors.Is(together[3].err, txn.ErrFull) || together[5].revision != 3 {
		t.Errorf("the batch gave %+v", together)
	}
}

// intercept returns a client of a new leader, whose requests a handler gets first.
func intercept(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, leader http.Handler)) (*member, *leaderClient) {
	leader := start(t, &sync.Map{}, "a", t.TempDir(), true)
	leader.commit(t, set("first", "1"))
	routes := leader.mux
	leader.mux = http.NewServeMux()
	leader.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { handle(w, r, routes) })
	return leader, newLeaderClient(leader, "a")
}

func TestALeaderThatKnowsNoBatchesGetsEachWriteOnce(t *testing.T) {
	const writes = 10
	sawBatch := make(chan struct{})
	noteBatch := sync.OnceFunc(func() { close(sawBatch) })
	leader, client := intercept(t, func(w http.ResponseWriter, r *http.Request, leader http.Handler) {
		if r.URL.Path == batchPath {
			noteBatch()
			http.NotFound(w, r)
			return
		}
		<-sawBatch // so that the other writes gather
		leader.ServeHTTP(w, r)
	})
	var writers errgroup.Group
	for i := range writes {
		writers.Go(func() error {
			_, err := client.commit(t.Context(), encodeTxn(set(fmt.Sprint("x", i), "1")))
			return err
		})
	}
	poll.Until(t, "a batch to be refused", client.noBatches.Load)
	check(t, writers.Wait())
	if _, revision := leader.local("x0"); revision != 1+writes {
		t.Errorf("%d writes after the first led to revision %d", writes, revision)
	}
}

func TestABatchWhoseAnswerIsCutShortHasAnUnknownOutcome(t *testing.T) {
	_, client := intercept(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		_, _ = w.Write(encodeOutcomes([]outcome{{revision: 2}}))
	})
	results := client.sendWrites(t.Context(), [][]byte{encodeTxn(set("x", "1")), encodeTxn(set("y", "1"))})
	if !errors.Is(results[0].err, txn.ErrUnknownOutcome) || !errors.Is(results[1].err, txn.ErrUnknownOutcome) {
		t.Errorf("the batch gave %+v", results)
	}
}
