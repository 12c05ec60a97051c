package containerd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/micro-cloud-node/mcn/mcn/node/containerd/cgroup"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const (
	// labelPod is on every container and snapshot of a pod, and holds its UID.
	labelPod = "mcn.io/pod-uid"
	// labelShim is on every container, and names its shim.
	labelShim = "mcn.io/shim"
	// labelKeep shields a snapshot from containerd's collector, at less cost than a lease.
	labelKeep = "containerd.io/gc.root"
	// ociRoot is where the OCI runtime keeps its state.
	ociRoot = runDir + "/oci"
	// retryPause separates calls that failed because containerd or a shim went away.
	retryPause = 100 * time.Millisecond
)

// Create implements container.Runtime.
func (r *Runtime) Create(ctx context.Context, ref container.Ref, spec *container.Spec) error {
	started, err := r.freezer.BeginStart(ctx, ref.Pod)
	if err != nil {
		return err
	}
	defer started()
	defer r.watchShimCall(ctx, ref.Pod)()
	shared, err := r.preparePod(ctx, ref.Pod, &spec.Pod)
	if err != nil {
		return err
	}
	if err := r.joinNamespaces(ctx, spec, &shared); err != nil {
		return err
	}
	rootfs, err := r.snapshots().Prepare(ctx, ref.ID, spec.Layers,
		snapshots.WithLabels(map[string]string{labelPod: string(ref.Pod), labelKeep: "pod"}))
	if err != nil {
		return fmt.Errorf("prepare the file system of %s: %w", spec.Image, err)
	}
	accounts, err := r.accountsOf(ref, spec.Layers, rootfs)
	if err != nil {
		return fmt.Errorf("read the users of %s: %w", spec.Image, err)
	}
	config, err := r.ociConfig(ctx, ref, spec, shared, accounts)
	if err != nil {
		return err
	}
	imageVolumes, err := makeImageVolumes(ref, spec, rootfs)
	if err != nil {
		return fmt.Errorf("make the volumes that %s declares: %w", spec.Image, err)
	}
	config.Mounts = append(imageVolumes, config.Mounts...)
	request := &tasks.CreateTaskRequest{Rootfs: mount.ToProto(rootfs), Terminal: spec.TTY, Stdout: spec.StdoutPath}
	if !spec.TTY {
		request.Stderr = spec.StderrPath
	}
	if spec.Stdin {
		request.Stdin = stdinPath(ref)
		if err := syscall.Mkfifo(request.Stdin, 0o600); err != nil {
			return fmt.Errorf("make %s: %w", request.Stdin, err)
		}
	}
	record := containers.Container{Image: spec.Image, Labels: spec.Labels, Snapshotter: r.Snapshotter(), SnapshotKey: ref.ID}
	return r.createTask(ctx, ref, spec, record, config, request)
}

// createTask calls the services directly: the client's own helpers read each record back several times.
func (r *Runtime) createTask(
	ctx context.Context, ref container.Ref, spec *container.Spec, record containers.Container, config *specs.Spec,
	request *tasks.CreateTaskRequest,
) error {
	runtimeName, err := r.runtimeName(spec.Pod.HasSecrets)
	if err != nil {
		return fmt.Errorf("prepare a shim that does not use /tmp: %w", err)
	}
	ociProgram := r.ociProgram
	if spec.HasSecrets {
		ociProgram = ociRelay(ref)
		if err := errors.Join(keepInMemory(ref, config), makeRelay(ociProgram, r.ociProgram)); err != nil {
			return fmt.Errorf("keep a container's variables in memory: %w", err)
		}
	}
	shimName := config.Annotations[annotationShim]
	var specErr, optionsErr error
	record.ID, request.ContainerID = ref.ID, ref.ID
	record.Labels[labelPod] = string(ref.Pod)
	record.Labels[labelShim] = shimName
	record.Runtime.Name = runtimeName
	record.Spec, specErr = typeurl.MarshalAny(config)
	record.Runtime.Options, optionsErr = typeurl.MarshalAny(&options.Options{BinaryName: ociProgram, Root: ociRoot})
	if err := errors.Join(specErr, optionsErr); err != nil {
		return fmt.Errorf("encode a container: %w", err)
	}
	if _, err := r.client.ContainerService().Create(ctx, record); err != nil {
		return fmt.Errorf("create a container: %w", err)
	}
	done := r.shims.gateOf(shimName).beginCreate(ref.ID, gatedShim{
		endIfUnused: func() { r.endUnusedShim(ctx, shimName) },
		// The system's shim may be that of containerd 1.6, which answers checkShim only after the creates that are queued in it.
		takesSeveral: func() bool { return r.choice.Private && listening(r.shimSocket(shimName)) },
	})
	moved := r.cgroups.ExpectMove(ctx)
	_, err = r.client.TaskService().Create(ctx, request)
	moved()
	done(err == nil)
	return taskError(err)
}

// taskError returns ErrCannotRun when the OCI runtime refused the container, and another error when containerd
// failed. Only the text of the shim's message tells the two apart.
func taskError(err error) error {
	if err == nil {
		return nil
	}
	message := strings.TrimSuffix(status.Convert(err).Message(), ": unknown")
	if _, reason, refused := strings.Cut(message, "OCI runtime "); refused {
		return fmt.Errorf("%w: %s", container.ErrCannotRun, reason)
	}
	return fmt.Errorf("containerd: %s", message)
}

// Start implements container.Runtime.
func (r *Runtime) Start(ctx context.Context, ref container.Ref) error {
	started, err := r.freezer.BeginStart(ctx, ref.Pod)
	if err != nil {
		return err
	}
	defer started()
	defer r.watchShimCall(ctx, ref.Pod)()
	_, startErr := r.client.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: ref.ID})
	if startErr == nil {
		return nil
	}
	if process, err := r.taskOf(ctx, ref.ID); err == nil && process.GetStatus() != task.Status_CREATED {
		return nil
	}
	return taskError(startErr)
}

// taskOf returns nil for a container that has no task.
func (r *Runtime) taskOf(ctx context.Context, id string) (*task.Process, error) {
	reply, err := r.client.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: id})
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	// When a shim is slow, containerd gives the status UNKNOWN and no error.
	if err == nil && reply.Process.Status == task.Status_UNKNOWN {
		return nil, fmt.Errorf("the shim of container %s does not answer", id)
	}
	return reply.GetProcess(), taskError(err)
}

// Wait implements container.Runtime.
func (r *Runtime) Wait(ctx context.Context, ref container.Ref) (container.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go r.watchIdleShim(ctx, ref.Pod)
	for {
		reply, err := r.client.TaskService().Wait(ctx, &tasks.WaitRequest{ContainerID: ref.ID})
		// When its call to the shim fails, containerd answers with no exit time and no error. That is not an exit.
		if err == nil && reply.ExitedAt.AsTime().Unix() > 0 {
			killed := reply.ExitStatus != 0 && r.cgroups.OOMKilled(r.cgroupOf(ref))
			return container.Exit{Code: int32(reply.ExitStatus), At: reply.ExitedAt.AsTime(), OOMKilled: killed}, nil
		}
		if status.Code(err) == codes.NotFound {
			return container.Exit{At: time.Now(), Lost: true}, nil
		}
		if !wait.Sleep(ctx, retryPause) {
			return container.Exit{}, context.Cause(ctx)
		}
	}
}

// Signal implements container.Runtime.
func (r *Runtime) Signal(ctx context.Context, ref container.Ref, signal syscall.Signal) error {
	r.freezer.Interrupt(ref.Pod)
	defer r.watchShimCall(ctx, ref.Pod)()
	_, err := r.client.TaskService().Kill(ctx, &tasks.KillRequest{
		ContainerID: ref.ID, Signal: uint32(signal), All: signal == syscall.SIGKILL,
	})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return taskError(err)
}

// Measure implements container.Access.
func (r *Runtime) Measure(ref container.Ref) (container.Sample, error) {
	group := r.cgroups.Machine()
	if ref != (container.Ref{}) {
		group = r.cgroupOf(ref)
	}
	cpu, cpuErr := r.cgroups.CPU(group)
	memory, memoryErr := r.cgroups.WorkingSet(group)
	return container.Sample{CPU: cpu, MemoryBytes: memory}, errors.Join(cpuErr, memoryErr)
}

// Cgroups holds the pods. Its Prepare must be called before the first Create.
func (r *Runtime) Cgroups() *cgroup.Tree { return r.cgroups }

func (r *Runtime) snapshots() snapshots.Snapshotter { return r.client.SnapshotService(r.Snapshotter()) }

func (r *Runtime) cgroupOf(ref container.Ref) string { return r.cgroups.Path(string(ref.Pod), ref.ID) }

func stdinPath(ref container.Ref) string { return filepath.Join(podDir(ref.Pod), ref.ID+".stdin") }
