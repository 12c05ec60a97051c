package edge

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/micro-cloud-node/mcn/lb/edge/control"
	"github.com/micro-cloud-node/mcn/mcn/sys/companion"
)

const (
	// Waits are counted in ticks, so that a pause of mcnd itself, or of the machine, does not read as a hang.
	tick = 100 * time.Millisecond
	// answerTicks is how long a process may be silent before it is replaced, and startTicks how long it may take to start
	// or to take in a whole state. One that is silent for hungTicks more is killed.
	answerTicks, startTicks, hungTicks = 40, 200, 100

	crashFile = "crash.log"
	// maxComplaint is how much of a crash's report is logged.
	maxComplaint = 4 << 10
)

var (
	errEnded  = errors.New("it has ended")
	errSilent = errors.New("it does not answer")
)

// process is a connection to a running mcnd-edge.
type process struct {
	path   string
	conn   *control.Conn
	handle *os.Process
	// greeted is closed once hello and sockets are set, and ended once the connection is over.
	greeted, ended chan struct{}
	hello          control.Hello
	sockets        control.Sockets

	asking  sync.Mutex
	replies chan control.Reply
}

// start runs the program in a session of its own and with none of mcnd's files, so that it outlives mcnd. Under systemd
// it stays in mcnd's unit, whose KillMode spares it, and which is outside the pods' memory ceiling.
func start(ctx context.Context, program, dir string, notice func(control.Notice)) (*process, error) {
	complaints, err := os.OpenFile(filepath.Join(dir, crashFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer complaints.Close()
	path := filepath.Join(dir, rand.Text()[:8]+".sock")
	cmd := companion.Detached(program, path)
	cmd.Stderr = complaints
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	listening := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, output) // it closes its output once it listens
		close(listening)
		_ = cmd.Wait()
	}()
	_, err = await(ctx, listening, nil, startTicks)
	var p *process
	if err == nil {
		p, err = connect(path, notice)
	}
	if err != nil {
		_ = cmd.Process.Kill() // it may have ended
	}
	return p, err
}

// takeComplaint returns what the processes have written to their standard error since the last call.
func takeComplaint(dir string) string {
	path := filepath.Join(dir, crashFile)
	text, _ := os.ReadFile(path) // there may be none
	_ = os.Truncate(path, 0)
	return string(bytes.TrimSpace(text[:min(len(text), maxComplaint)]))
}

// findAll connects to the processes that have their sockets in a folder.
func findAll(dir string, notice func(control.Notice)) (found []*process, err error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.sock"))
	for _, path := range paths {
		p, failure := connect(path, notice)
		switch {
		case failure == nil:
			// It is still this process's child if mcnd has run itself anew.
			go func() { _, _ = p.handle.Wait() }()
			found = append(found, p)
		case errors.Is(failure, syscall.ECONNREFUSED):
			err = errors.Join(err, os.RemoveAll(path))
		case !errors.Is(failure, fs.ErrNotExist):
			err = errors.Join(err, failure)
		}
	}
	return found, err
}

func connect(path string, notice func(control.Notice)) (*process, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	handle, err := companion.Listener(conn)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	p := &process{
		path: path, conn: &control.Conn{UnixConn: conn}, handle: handle,
		greeted: make(chan struct{}), ended: make(chan struct{}), replies: make(chan control.Reply, 1),
	}
	go p.listen(notice)
	return p, nil
}

func (p *process) listen(notice func(control.Notice)) {
	defer close(p.ended)
	defer p.conn.Close()
	for {
		message, sockets, err := p.conn.Receive()
		switch {
		case err != nil:
			return
		case message.Hello != nil:
			p.hello, p.sockets = *message.Hello, sockets
			close(p.greeted)
		case message.Reply != nil:
			p.replies <- *message.Reply
		case message.Notice != nil:
			notice(*message.Notice)
		}
	}
}

// greet waits for the process's Hello, and moves the sockets that came with it into a set.
func (p *process) greet(ctx context.Context, into control.Sockets) error {
	_, err := await(ctx, p.greeted, p.ended, hungTicks)
	if err == nil {
		into.Take(p.sockets)
	}
	return err
}

// disconnect leaves the process running.
func (p *process) disconnect() {
	_ = p.conn.Close()
	<-p.ended
	p.sockets.Close()
}

// ask disconnects if it gets no reply, as a late one would be taken for that of the next request.
func (p *process) ask(ctx context.Context, request control.Request, sockets control.Sockets, ticks int) (control.Reply, error) {
	p.asking.Lock()
	defer p.asking.Unlock()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		if p.conn.Send(control.Message{Request: &request}, sockets) != nil {
			_ = p.conn.Close()
		}
	})
	reply, err := await(ctx, p.replies, p.ended, ticks)
	if err != nil {
		_ = p.conn.Close()
		return reply, err
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// runs reports whether the process runs the file that is now at a path.
func (p *process) runs(program string) bool { return companion.Runs(p.handle.Pid, program) }

func (p *process) kill(ctx context.Context) error {
	_ = p.handle.Kill() // it may have ended
	if _, err := await(ctx, p.ended, nil, startTicks); err != nil {
		return fmt.Errorf("end mcnd-edge, process %d: %w", p.handle.Pid, err)
	}
	return nil
}

func await[T any](ctx context.Context, result <-chan T, ended <-chan struct{}, ticks int) (value T, err error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for range ticks {
		select {
		case value = <-result:
			return value, nil
		case <-ended:
			return value, errEnded
		case <-ctx.Done():
			return value, context.Cause(ctx)
		case <-ticker.C:
		}
	}
	return value, errSilent
}

// Stop ends every mcnd-edge of this machine at once. No Supervisor may be running.
func Stop(ctx context.Context, dir string) error {
	found, err := findAll(dir, func(control.Notice) {})
	for _, p := range found {
		err = errors.Join(err, p.kill(ctx))
		p.disconnect()
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
