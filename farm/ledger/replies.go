package ledger

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// maxReply is more than the longest reason for which a write is refused.
const maxReply = 4096

// reply is an outcome as the leader sends it: an HTTP status, with the revision or the reason as text.
type reply struct {
	status int
	body   []byte
}

func (o outcome) reply() reply {
	switch {
	case o.err == nil:
		return reply{http.StatusOK, strconv.AppendUint(nil, o.revision, 10)}
	case errors.Is(o.err, txn.ErrConflict):
		return reply{status: http.StatusConflict}
	case errors.Is(o.err, txn.ErrNoLeader):
		return reply{status: http.StatusServiceUnavailable}
	case errors.Is(o.err, txn.ErrUnknownOutcome):
		return reply{status: http.StatusGatewayTimeout}
	case errors.Is(o.err, txn.ErrFull):
		return reply{http.StatusInsufficientStorage, []byte(o.err.Error())}
	default:
		return reply{http.StatusBadRequest, []byte(o.err.Error())}
	}
}

func (r reply) outcome() outcome {
	text := bytes.TrimSpace(r.body)
	switch r.status {
	case http.StatusOK:
		revision, err := strconv.ParseUint(string(text), 10, 64)
		return outcome{revision: revision, err: err}
	case http.StatusConflict:
		return outcome{err: txn.ErrConflict}
	case http.StatusServiceUnavailable:
		return outcome{err: txn.ErrNoLeader}
	case http.StatusGatewayTimeout:
		return outcome{err: txn.ErrUnknownOutcome}
	case http.StatusInsufficientStorage:
		return outcome{err: fmt.Errorf("%w%s", txn.ErrFull, bytes.TrimPrefix(text, []byte(txn.ErrFull.Error())))}
	default:
		return outcome{err: fmt.Errorf("the leading MCN refused the write: %s", text)}
	}
}

// A batch is log entries, each after its length. Its answer has a status and a body for each, in the same order.
// Numbers and lengths are as in a transaction.
func encodeEntries(entries [][]byte) (out []byte) {
	for _, entry := range entries {
		out = appendBytes(out, entry)
	}
	return out
}

func decodeEntries(encoded []byte) (entries [][]byte, err error) {
	r := reader{rest: encoded}
	for len(r.rest) > 0 {
		if len(entries) == maxBatch {
			return nil, fmt.Errorf("a batch has at most %d writes", maxBatch)
		}
		entries = append(entries, r.bytes())
	}
	return entries, r.err
}

func encodeOutcomes(results []outcome) (out []byte) {
	for _, result := range results {
		answer := result.reply()
		out = appendBytes(binary.AppendUvarint(out, uint64(answer.status)), answer.body)
	}
	return out
}

func decodeOutcomes(encoded []byte, count int) ([]outcome, error) {
	r := reader{rest: encoded}
	results := make([]outcome, count)
	for i := range results {
		results[i] = reply{status: int(r.number()), body: r.bytes()}.outcome()
	}
	return results, r.err
}
