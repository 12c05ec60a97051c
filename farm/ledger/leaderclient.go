package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/micro-cloud-node/mcn/farm/membership/peer"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// maxBatchedEntry keeps a large write from delaying small ones. It goes to the leader by itself.
const maxBatchedEntry = 64 << 10

// errNoBatches is the outcome of each write in a batch that the leader has no route for. Nothing was written.
var errNoBatches = errors.New("the leader's release takes one write at a time")

// leaderClient is a follower's side of Commit and Latest, for as long as one member leads. Concurrent calls share
// their messages.
type leaderClient struct {
	network   http.RoundTripper
	leaderID  string
	questions batcher[struct{}, outcome]
	writes    batcher[[]byte, []outcome]
	noBatches atomic.Bool
}

func newLeaderClient(network http.RoundTripper, leaderID string) *leaderClient {
	c := &leaderClient{network: network, leaderID: leaderID}
	c.questions.send = c.askLatest
	c.writes.send = c.sendWrites
	return c
}

func (c *leaderClient) latest(ctx context.Context) (uint64, error) {
	result, _, err := c.questions.call(ctx, struct{}{})
	if err != nil || result.err != nil {
		return 0, txn.ErrNoLeader // a read can always be tried again
	}
	return result.revision, nil
}

func (c *leaderClient) askLatest(ctx context.Context, _ []struct{}) outcome {
	return c.callForOne(ctx, http.MethodGet, latestPath, nil)
}

func (c *leaderClient) commit(ctx context.Context, entry []byte) (uint64, error) {
	if len(entry) <= maxBatchedEntry && !c.noBatches.Load() {
		results, position, err := c.writes.call(ctx, entry)
		if err != nil {
			return 0, fmt.Errorf("%w (%w)", txn.ErrUnknownOutcome, err)
		}
		if result := results[position]; !errors.Is(result.err, errNoBatches) {
			return result.revision, result.err
		}
		c.noBatches.Store(true)
	}
	result := c.callForOne(ctx, http.MethodPost, commitPath, entry)
	return result.revision, result.err
}

// sendWrites returns an outcome for each entry.
func (c *leaderClient) sendWrites(ctx context.Context, entries [][]byte) []outcome {
	if len(entries) == 1 {
		return []outcome{c.callForOne(ctx, http.MethodPost, commitPath, entries[0])}
	}
	forAll := func(result outcome) []outcome { return slices.Repeat([]outcome{result}, len(entries)) }
	whole, err := c.call(ctx, http.MethodPost, batchPath, encodeEntries(entries))
	switch {
	case err != nil:
		return forAll(outcome{err: err})
	case whole.status == http.StatusNotFound:
		return forAll(outcome{err: errNoBatches})
	case whole.status != http.StatusOK:
		return forAll(whole.outcome())
	}
	results, err := decodeOutcomes(whole.body, len(entries))
	if err != nil {
		return forAll(outcome{err: fmt.Errorf("%w (%w)", txn.ErrUnknownOutcome, err)})
	}
	return results
}

func (c *leaderClient) callForOne(ctx context.Context, method, path string, body []byte) outcome {
	answer, err := c.call(ctx, method, path, body)
	if err != nil {
		return outcome{err: err}
	}
	return answer.outcome()
}

func (c *leaderClient) call(ctx context.Context, method, path string, body []byte) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, api.PeerURL(c.leaderID, path), bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	response, err := c.network.RoundTrip(request)
	if errors.Is(err, peer.ErrUnreachable) {
		return reply{}, txn.ErrNoLeader
	} else if err != nil {
		return reply{}, fmt.Errorf("%w (%w)", txn.ErrUnknownOutcome, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxBatch*maxReply))
	if err != nil {
		return reply{}, txn.ErrUnknownOutcome
	}
	return reply{status: response.StatusCode, body: answer}, nil
}
