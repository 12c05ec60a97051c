package containerd

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/grpc/connectivity"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
)

const (
	// execCleanup bounds the killing and removal of a command whose caller has gone.
	execCleanup = 10 * time.Second
	// maxLingering bounds Runtime.lingering, and so the memory and the files that background processes can hold.
	maxLingering = 64
)

// Exec implements container.Access. The command is killed when ctx ends.
func (r *Runtime) Exec(ctx context.Context, ref container.Ref, command []string, streams api.Streams) (int, error) {
	if err := r.AwaitReady(ctx); err != nil {
		return 0, container.ErrUnavailable
	}
	started, err := r.freezer.BeginStart(ctx, ref.Pod)
	if err != nil {
		return 0, container.ErrUnavailable
	}
	defer started()
	defer r.watchShimCall(ctx, ref.Pod)()
	code, err := r.exec(ctx, ref, command, streams, started)
	if err != nil && (errdefs.IsUnavailable(errgrpc.ToNative(err)) || r.conn.GetState() != connectivity.Ready) {
		return 0, container.ErrUnavailable
	}
	return code, err
}

// exec calls started once the command runs.
func (r *Runtime) exec(
	ctx context.Context, ref container.Ref, command []string, streams api.Streams, started func(),
) (int, error) {
	inputEnded := make(chan struct{})
	stdout, stderr := &execOutput{caller: streams.Stdout}, &execOutput{caller: streams.Stderr}
	defer stdout.detached.Store(true)
	defer stderr.detached.Store(true)
	streams.Stdout, streams.Stderr = stdout, stderr
	process, err := r.createProcess(ctx, ref, command, streams, inputEnded)
	if err != nil {
		return 0, fmt.Errorf("run %q: %w", command[0], err)
	}
	code, err := runProcess(ctx, process, streams.Resize, inputEnded, started)
	if err != nil {
		abandonProcess(ctx, process)
		return 0, fmt.Errorf("run %q: %w", command[0], err)
	}
	closed := make(chan struct{})
	go func() {
		process.IO().Wait()
		close(closed)
	}()
	drainOutput(ctx, closed, stdout, stderr, func() { r.askShim(ctx, ref.Pod) })
	select {
	case <-closed:
		removeProcess(ctx, process)
	default:
		go r.removeWhenClosed(ctx, process, closed)
	}
	return code, nil
}

// removeWhenClosed keeps a command's streams open for the processes that it left in the background, because their
// next write would otherwise end them with SIGPIPE. The streams close with the container at the latest.
func (r *Runtime) removeWhenClosed(ctx context.Context, process client.Process, closed <-chan struct{}) {
	lingering := r.lingering.Add(1)
	if lingering <= maxLingering {
		<-closed
	}
	r.lingering.Add(-1)
	removeProcess(ctx, process)
}

// abandonProcess kills a command, and does not wait for its removal. While a child of the command holds its output, the
// shim delays that by up to 10 s, which must not put off the next probe or the stop of a container.
func abandonProcess(ctx context.Context, process client.Process) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), execCleanup)
	defer cancel()
	_ = process.Kill(ctx, syscall.SIGKILL) // it may have ended, or never begun
	go removeProcess(ctx, process)
}

// removeProcess kills a command if it runs, and goes on when ctx has ended. What stays is removed with the container.
func removeProcess(ctx context.Context, process client.Process) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), execCleanup)
	defer cancel()
	if _, err := process.Delete(ctx); err != nil {
		_, _ = process.Delete(ctx, client.WithProcessKill)
	}
	process.IO().Cancel()
	process.IO().Close()
}

func (r *Runtime) createProcess(
	ctx context.Context, ref container.Ref, command []string, streams api.Streams, inputEnded chan<- struct{},
) (client.Process, error) {
	record, err := r.client.LoadContainer(ctx, ref.ID)
	if err != nil {
		return nil, err
	}
	config, err := configOf(ctx, ref, record)
	if err != nil {
		return nil, err
	}
	task, err := record.Task(ctx, nil)
	if err != nil {
		return nil, err
	}
	config.Process.Args, config.Process.Terminal = command, streams.TTY
	var stdin io.Reader
	if streams.Stdin != nil {
		stdin = &endingReader{Reader: streams.Stdin, ended: inputEnded}
	}
	options := []cio.Opt{
		cio.WithFIFODir(podDir(ref.Pod)),
		cio.WithStreams(stdin, streams.Stdout, streams.Stderr),
	}
	if streams.TTY {
		options = append(options, cio.WithTerminal)
		config.Process.Env = slices.Insert(config.Process.Env, 0, "TERM=xterm")
	}
	return task.Exec(ctx, rand.Text(), config.Process, cio.NewCreator(options...))
}

// runProcess starts a process, and forwards terminal resizes and the end of input to it until it has exited.
func runProcess(
	ctx context.Context, process client.Process, resize <-chan api.TerminalSize, inputEnded <-chan struct{},
	started func(),
) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	exited, err := process.Wait(ctx)
	if err != nil {
		return 0, err
	}
	err = process.Start(ctx)
	started()
	if err != nil {
		return 0, err
	}
	for {
		// Resizing and closing fail only for a process that has just exited.
		select {
		case size, open := <-resize:
			if !open {
				resize = nil
				continue
			}
			_ = process.Resize(ctx, uint32(size.Width), uint32(size.Height))
		case <-inputEnded:
			inputEnded = nil
			_ = process.CloseIO(ctx, client.WithStdinCloser)
		case exit := <-exited:
			return int(exit.ExitCode()), exit.Error()
		}
	}
}

// endingReader closes ended at the end of its input. The shim does not close a process's stdin unless it is told to.
type endingReader struct {
	io.Reader
	ended chan<- struct{}
}

func (r *endingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && r.ended != nil {
		close(r.ended)
		r.ended = nil
	}
	return n, err
}

// Feed implements container.Access.
func (r *Runtime) Feed(ctx context.Context, ref container.Ref, input io.Reader, last bool) error {
	pipe, err := os.OpenFile(stdinPath(ref), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("the container takes no more input: %w", err)
	}
	defer pipe.Close()
	defer context.AfterFunc(ctx, func() { pipe.Close() })()
	if last {
		// The shim lets go of the pipe now, so the process sees its end when this writer closes.
		if _, err := r.client.TaskService().CloseIO(ctx, &tasks.CloseIORequest{ContainerID: ref.ID, Stdin: true}); err != nil {
			return taskError(err)
		}
	}
	_, err = io.Copy(pipe, input)
	return err
}

// Resize implements container.Access.
func (r *Runtime) Resize(ctx context.Context, ref container.Ref, size api.TerminalSize) error {
	_, err := r.client.TaskService().ResizePty(ctx, &tasks.ResizePtyRequest{
		ContainerID: ref.ID, Width: uint32(size.Width), Height: uint32(size.Height),
	})
	return taskError(err)
}
