package ingress

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
)

// maxAttempts is how many endpoints one request may try.
const maxAttempts = 3

// trip takes one request to a backend, whose endpoints have their turns.
type trip struct {
	server  *Server
	backend *backend
	client  http.ResponseWriter
	// upload is nil for a request with no body.
	upload *upload
}

// upload is a request's body. A failed attempt does not close it.
type upload struct {
	body  io.Reader
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.body.Read(p)
	if err == io.EOF {
		u.ended.Store(true)
	}
	return n, err
}

func (*upload) Close() error { return nil }

// RoundTrip tries endpoints in turn, for as long as that is safe.
func (t *trip) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		t.upload = &upload{body: r.Body}
		r.Body = t.upload
	}
	turn, tried := t.backend.turn.Add(1), make([]*upstream, 0, maxAttempts)
	var failure error
	for len(tried) < maxAttempts {
		p := t.server.poolOf(t.backend)
		if len(p.upstreams) == 0 {
			return nil, errNoPod
		}
		u := untried(p.upstreams, turn, tried)
		if u == nil {
			break
		}
		response, err := u.roundTrip(r, (p.http2 || isGRPC(r)) && !upgrades(r))
		if err == nil || !t.mayRetry(u, err) {
			return response, err
		}
		tried, failure = append(tried, u), err
	}
	return nil, failure
}

// untried returns the first endpoint from a turn on that has not been tried, or nil.
func untried(upstreams []*upstream, turn uint64, tried []*upstream) *upstream {
	n := uint64(len(upstreams))
	for i := range n {
		if u := upstreams[(turn+i)%n]; !slices.Contains(tried, u) {
			return u
		}
	}
	return nil
}

// mayRetry allows another try when the pod took no connection. A request that is safe to repeat also gets one
// when its pod has left or is lost, but not when a pod that is still in service broke off a new connection.
func (t *trip) mayRetry(tried *upstream, err error) bool {
	if errors.Is(err, errUnanswered) {
		return errors.Is(err, errLost) || !slices.Contains(t.server.poolOf(t.backend).upstreams, tried)
	}
	return errors.Is(err, errDial)
}

// answered keeps net/http from meddling with an answer that it is about to pass on.
func (t *trip) answered(response *http.Response) error {
	header := t.client.Header()
	// It would guess a type from the first bytes, and so might turn a user's file into a page.
	if _, typed := response.Header["Content-Type"]; !typed {
		header["Content-Type"] = nil
	}
	// To keep an HTTP/1.1 connection it would first read the rest of the upload, and drop what it read.
	if t.upload != nil && !t.upload.ended.Load() && response.Request.ProtoMajor == 1 && response.StatusCode != http.StatusSwitchingProtocols {
		header.Set("Connection", "close")
	}
	return nil
}
