package ingress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
	"syscall"
	"time"
)

// errUnanswered marks a request that got no byte of an answer.
var errUnanswered = errors.New("the connection ended without an answer")

// line is an HTTP/1.1 connection that a request drives from its own goroutine. It carries only the requests
// that are safe to repeat, which are most, and spares them the hand-overs between http.Transport's goroutines.
type line struct {
	conn net.Conn
	raw  syscall.RawConn
	// limited bounds the head of an answer.
	limited   io.LimitedReader
	reader    *bufio.Reader
	writer    *bufio.Writer
	idleSince time.Time
}

func repeatable(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body == nil && !upgrades(r)
}

func newLine(conn net.Conn) (*line, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	l := &line{conn: conn, raw: raw, limited: io.LimitedReader{R: conn}, writer: bufio.NewWriter(conn)}
	l.reader = bufio.NewReader(&l.limited)
	return l, nil
}

func (l *line) close() { _ = l.conn.Close() }

// quiet reports whether a line is open and holds nothing unasked for, which the next client would take for its answer.
func (l *line) quiet() bool {
	var peeked error
	err := l.raw.Control(func(fd uintptr) {
		_, _, peeked = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	})
	return err == nil && errors.Is(peeked, syscall.EAGAIN) && l.reader.Buffered() == 0
}

// exchange sends a request. The line goes back to the spares once the answer has been read to its end.
func (l *line) exchange(r *http.Request, home *spares) (*http.Response, error) {
	unwatch := context.AfterFunc(r.Context(), l.close)
	response, err := l.ask(r)
	if err != nil {
		unwatch()
		l.close()
		return nil, err
	}
	response.Body = &answer{body: response.Body, line: l, home: home, unwatch: unwatch, reusable: !response.Close, ended: response.Body == http.NoBody}
	return response, nil
}

func (l *line) ask(r *http.Request) (*http.Response, error) {
	l.limited.N = maxAnswerHead
	err := errors.Join(r.Write(l.writer), l.writer.Flush())
	if err == nil {
		_, err = l.reader.Peek(1)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnanswered, err)
	}
	for {
		response, err := http.ReadResponse(l.reader, r)
		switch {
		case err != nil:
			return nil, err
		case response.StatusCode >= http.StatusOK:
			l.limited.N = math.MaxInt64
			return response, nil
		case response.StatusCode == http.StatusSwitchingProtocols || response.StatusCode < http.StatusContinue:
			return nil, fmt.Errorf("the status %d answers no such request", response.StatusCode)
		}
		if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(response.StatusCode, textproto.MIMEHeader(response.Header)); err != nil {
				return nil, err
			}
		}
	}
}

// answer is the body of a response on a line.
type answer struct {
	body            io.Reader
	line            *line
	home            *spares
	unwatch         func() bool
	reusable, ended bool
}

func (a *answer) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	a.ended = err == io.EOF
	return n, err
}

func (a *answer) Close() error {
	switch {
	case a.line == nil:
	case a.unwatch() && a.ended && a.reusable:
		a.home.put(a.line)
	default:
		a.line.close()
	}
	a.line, a.body = nil, http.NoBody
	return nil
}

// spares are the idle lines to one endpoint, oldest first.
type spares struct {
	mu      sync.Mutex
	lines   []*line
	sweep   *time.Timer
	retired bool
}

// take returns nil when there is none.
func (s *spares) take() *line {
	for {
		var l *line
		s.mu.Lock()
		if last := len(s.lines) - 1; last >= 0 {
			l, s.lines[last], s.lines = s.lines[last], nil, s.lines[:last]
		}
		s.mu.Unlock()
		if l == nil || l.quiet() {
			return l
		}
		l.close()
	}
}

func (s *spares) put(l *line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired || len(s.lines) >= maxIdle {
		l.close()
		return
	}
	l.idleSince, s.lines = time.Now(), append(s.lines, l)
	if s.sweep == nil {
		s.sweep = time.AfterFunc(upstreamIdle, s.expire)
	}
}

func (s *spares) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.lines) > 0 && time.Since(s.lines[0].idleSince) >= upstreamIdle {
		s.lines[0].close()
		s.lines[0], s.lines = nil, s.lines[1:]
	}
	if s.sweep = nil; len(s.lines) > 0 {
		s.sweep = time.AfterFunc(upstreamIdle-time.Since(s.lines[0].idleSince), s.expire)
	}
}

func (s *spares) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lines {
		l.close()
	}
	s.lines, s.retired = nil, true
}
