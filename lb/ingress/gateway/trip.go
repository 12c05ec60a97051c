package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/micro-cloud-node/mcn/lb/ingress/http1"
	"github.com/micro-cloud-node/mcn/lb/ingress/routing"
)

const (
	// maxAttempts is how many endpoints one request may try.
	maxAttempts = 3
	bufferSize  = 32 << 10
	// statusClientGone is nginx's status for a request whose client has hung up. It is only recorded.
	statusClientGone = 499
)

var spareBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// trip is how one request goes to a backend.
type trip struct {
	backend      *backend
	target, host string
	http2        bool
	// tls is nil in the clear.
	tls                                      *tls.Config
	connectTimeout, readTimeout, sendTimeout time.Duration

	affinity *routing.Affinity
	// stuck is the pod to try first, and pod the one that is being tried.
	stuck, pod *upstream
}

// forward sends the request to its route's pods.
func (x *exchange) forward(target string) {
	in, t := x.route.ingress, x.choose()
	how := &in.Upstream
	t.target, t.host, t.http2 = target, x.hostHeader, how.HTTP2 || x.grpc
	t.connectTimeout, t.readTimeout, t.sendTimeout = how.ConnectTimeout, how.ReadTimeout, how.SendTimeout
	if how.Host != nil {
		t.host = x.expand(how.Host)
	}
	if !how.AsClient || x.origin.scheme == "https" {
		t.tls = in.podTLS
	}
	x.addForwarded()
	x.send(&t)
}

// send tries a backend's endpoints round-robin, for as long as that is safe.
func (x *exchange) send(t *trip) {
	if t.backend == nil {
		x.fail(errNoPod)
		return
	}
	if x.upload != nil {
		defer x.upload.stop(x.responder)
	}
	turn := t.backend.turn.Add(1)
	tried := make([]*upstream, 0, maxAttempts)
	failure := errNoPod
	for len(tried) < maxAttempts {
		p := t.backend.pool.Load()
		if p.sleep != nil {
			if err := x.hold(t.backend); err != nil {
				failure = err
				break
			}
			continue
		}
		t.pod = untried(p.upstreams, turn, tried)
		if len(tried) == 0 && slices.Contains(p.upstreams, t.stuck) {
			t.pod = t.stuck
		}
		if t.pod == nil {
			break
		}
		x.pod = t.pod.address
		x.acceptUpload()
		if (t.http2 || p.http2) && x.upgrade == "" {
			failure = x.overHTTP2(t)
		} else {
			failure = x.overHTTP1(t)
		}
		if failure == nil {
			return
		}
		if x.ctx.Err() != nil || !t.mayRetry(failure) {
			break
		}
		tried = append(tried, t.pod)
	}
	x.fail(failure)
}

// acceptUpload tells a client that waits for leave to send its body. Only a request that passed the guards gets that.
func (x *exchange) acceptUpload() {
	if strings.EqualFold(x.header.Get("Expect"), "100-continue") {
		x.header.Delete("Expect")
		x.responder.inform(http.StatusContinue, nil)
	}
}

// untried returns the first endpoint that has not been tried, starting at a round-robin position, or nil.
func untried(upstreams []*upstream, turn uint64, tried []*upstream) *upstream {
	n := uint64(len(upstreams))
	for i := range n {
		if u := upstreams[(turn+i)%n]; !slices.Contains(tried, u) {
			return u
		}
	}
	return nil
}

// mayRetry reports whether a failed request may go to another endpoint. It may if the connection was never made.
// An unanswered GET or HEAD may too if its pod has left the Service or is lost. If that pod is still
// in service, the request itself may have crashed it, and must not go on to crash the others.
func (t *trip) mayRetry(err error) bool {
	if errors.Is(err, errUnanswered) {
		return errors.Is(err, errLost) || !slices.Contains(t.backend.pool.Load().upstreams, t.pod)
	}
	return errors.Is(err, errDial)
}

// fail answers a request that no pod has.
func (x *exchange) fail(err error) {
	switch {
	case errors.Is(err, errNoPod):
		x.refuse(http.StatusServiceUnavailable, "the Service has no ready pod")
	case errors.Is(err, errTooLarge) || errors.Is(x.upload.fault(), errTooLarge):
		x.refuse(http.StatusRequestEntityTooLarge, errTooLarge.Error())
	case errors.Is(x.ctx.Err(), context.Canceled):
		x.status = statusClientGone
	case x.upload.fault() != nil:
		x.refuse(http.StatusBadRequest, "the request's body is cut short or malformed")
	case errors.Is(err, os.ErrDeadlineExceeded):
		x.refuse(http.StatusGatewayTimeout, "the pod did not answer in time")
	default:
		x.from.g.config.Log.Debug("a request through the ingress failed", slog.String("host", x.host), slog.Any("error", err))
		x.refuse(http.StatusBadGateway, "the pod did not answer")
	}
}

// podHeader makes a pod's header ready for the client.
func (x *exchange) podHeader(t *trip, status int, header http1.Header) http1.Header {
	header.DeleteHopByHop()
	if t.affinity != nil && t.pod != t.stuck {
		header.Add("Set-Cookie", x.affinityCookie(t.affinity, t.pod))
	}
	return x.finishHeader(status, header)
}

// relay passes a response's body on as it comes, and reports whether it came to its end.
func (x *exchange) relay(body io.Reader) bool {
	buffer := spareBuffers.Get().(*[bufferSize]byte)
	defer spareBuffers.Put(buffer)
	for {
		n, err := body.Read(buffer[:])
		if _, err := x.responder.Write(buffer[:n]); err != nil {
			return false
		}
		x.sent += int64(n)
		if errors.Is(err, io.EOF) {
			return true
		}
		if x.responder.flush() != nil || err != nil {
			return false
		}
		x.pace(n)
	}
}

// pace waits for the time that some bytes just sent take at the Ingress's rate.
func (x *exchange) pace(bytes int) {
	if x.route == nil {
		return
	}
	if limits := &x.route.ingress.Limits; limits.BytesPerSecond > 0 && x.sent > limits.FastBytes {
		select {
		case <-time.After(time.Duration(bytes) * time.Second / time.Duration(limits.BytesPerSecond)):
		case <-x.ctx.Done():
		}
	}
}
