package kubelet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/container"
	"github.com/micro-cloud-node/mcn/mcn/node/kubelet/logs"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const (
	reasonPull   = "ErrImagePull"
	reasonConfig = "CreateContainerConfigError"
	reasonCreate = "CreateContainerError"
	// createTimeout keeps a start that the runtime never answers from holding its slot in Kubelet.starts for ever.
	createTimeout = 2 * time.Minute
	// keptRuns is how many runs of a container keep their logs.
	keptRuns = 2
)

// start tries, with back-off, until a waiting container has been started or wanted ends.
func (r *runner) start(ctx, wanted context.Context) {
	wanted, cancel := context.WithCancel(wanted)
	defer cancel()
	defer context.AfterFunc(r.w.stopping, cancel)()
	r.awaitBackOff(wanted)
	for failures := 0; r.awaitAdmission(wanted) && r.awaitSafeStart(wanted); failures++ {
		view, image := r.w.k.config.Store.View(), r.spec(r.w.current()).Image
		blocked := r.attempt(ctx, wanted, failures == 0)
		if blocked == nil || wanted.Err() != nil {
			return
		}
		reason, message := blocked.reason, blocked.err.Error()
		delay := retryBackOff.After(failures + 1)
		// A change to an object of these kinds may remove the cause, and so cuts the delay short.
		retryOn := []state.Object{
			&api.Image{}, &corev1.Secret{}, &corev1.ConfigMap{}, &corev1.PersistentVolume{}, &nodev1.RuntimeClass{},
		}
		if reason == reasonPull {
			// A registry is not asked again for every change in the farm.
			retryOn = []state.Object{&api.Image{}}
			if len(r.w.current().Spec.ImagePullSecrets) > 0 {
				retryOn = append(retryOn, &corev1.Secret{})
			}
			delay = pullBackOff.After(failures + 1)
			if failures > 0 {
				reason, message = "ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q: %s", image, message)
			}
		}
		changed := r.setWaiting(reason, message)
		if changed {
			r.w.queueEvent(corev1.EventTypeWarning, blocked.event, message)
		}
		r.awaitRetry(wanted, view, image, delay, retryOn)
	}
}

// awaitRetry returns after a delay, or once the container's image or an object of the given kinds has changed.
func (r *runner) awaitRetry(ctx context.Context, tried *state.View, image string, delay time.Duration, kinds []state.Object) {
	ctx, cancel := context.WithTimeout(ctx, delay)
	defer cancel()
	wait.Sleep(ctx, retryBackOff.First)
	r.w.session.goroutines.Go(func() {
		defer cancel()
		r.w.contain(func() { r.awaitNewImage(ctx, image) })
	})
	changed := func(view *state.View) bool { return view.Differs(tried, kinds...) }
	_, _ = r.w.k.config.Store.Until(ctx, changed) // its only error is the end of the delay
}

// attempt makes one try at starting the container. It returns nil once a run is in the record, even a run whose
// program could not be executed: the restart policy deals with that.
func (r *runner) attempt(ctx, wanted context.Context, first bool) *startFailure {
	w, pod := r.w, r.w.current()
	if err := cmp.Or(w.checkRuntimeClass(pod), checkSupported(pod)); err != nil {
		return &startFailure{reasonConfig, "Unsupported", err}
	}
	box, blocked := w.ensureSandbox(wanted)
	if blocked != nil {
		return blocked
	}
	if r.role == roleEphemeral {
		if blocked := r.prepareEphemeral(wanted, pod); blocked != nil {
			return blocked
		}
	}
	image, blocked := r.ensureImage(wanted, pod, first)
	if blocked != nil {
		return blocked
	}
	view, c := w.k.config.Store.View(), r.nextSpec(pod)
	spec, err := r.containerSpec(view, pod, c, box, image)
	if err != nil {
		return &startFailure{reasonConfig, "Failed", err}
	}
	select {
	case w.k.starts <- struct{}{}:
		defer func() { <-w.k.starts }()
	case <-wanted.Done():
		return nil
	}
	spec.Env, err = r.environment(view, pod, c, box, image)
	if err != nil {
		return &startFailure{reasonConfig, "Failed", err}
	}
	if err := r.createAndStart(ctx, c, spec, image); err != nil {
		return &startFailure{reasonCreate, "Failed", err}
	}
	return nil
}

// presentImage is an image that is ready to run.
type presentImage struct {
	container.Image
	name, id string
}

func (r *runner) ensureImage(ctx context.Context, pod *corev1.Pod, first bool) (image presentImage, blocked *startFailure) {
	c, config := r.spec(pod), &r.w.k.config
	var fetched bool
	var err error
	image.name, image.id, err = config.Images.Ensure(ctx, pod, c, func() {
		fetched = true
		if first {
			r.w.queueEvent(corev1.EventTypeNormal, "Pulling", fmt.Sprintf("Pulling image %q", c.Image))
		}
	})
	if err != nil {
		var explained interface{ Reason() string }
		if errors.As(err, &explained) {
			return image, &startFailure{explained.Reason(), "Failed", err}
		}
		return image, &startFailure{reasonPull, "Failed", err}
	}
	if fetched {
		r.w.queueEvent(corev1.EventTypeNormal, "Pulled", fmt.Sprintf("Successfully pulled image %q", c.Image))
	}
	image.Image, err = config.Runtime.Inspect(ctx, image.name)
	if err != nil {
		return image, &startFailure{reasonCreate, "Failed", err}
	}
	return image, nil
}

func (r *runner) createAndStart(ctx context.Context, c *corev1.Container, spec *container.Spec, image presentImage) error {
	w, runtime, run := r.w, r.w.k.config.Runtime, r.snapshot().nextRun()
	ref := container.Ref{Pod: w.uid, ID: newContainerID()}
	message := w.folders.terminationMessage(r.name)
	err := errors.Join(logs.Create(w.folders.log(r.name, run)), os.WriteFile(message, nil, 0o666), os.Chmod(message, 0o666))
	if err != nil {
		return err
	}
	// A run that a reboot cut short has left its own.
	if err := os.RemoveAll(spec.ImageVolumeDir); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	err = runtime.Create(bounded, ref, spec)
	if err != nil && !errors.Is(err, container.ErrCannotRun) {
		r.removeContainer(ctx, ref)
		return err
	}
	r.track(run)
	w.k.logs.Remove(w.folders.log(r.name, run-keptRuns), r.logSource(run-keptRuns, ""))
	w.locked(func() {
		h := r.history
		h.Image, h.StopSignal = c.Image, image.StopSignal
		h.Status.ContainerID = idScheme + ref.ID
		h.Status.Image, h.Status.ImageID = c.Image, image.id
		h.Status.RestartCount = run
		h.Status.Resources, r.resizeError = &c.Resources, ""
		h.Status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: state.Timestamp(time.Now())}}
		w.save()
	})
	if err == nil {
		err = r.begin(bounded, ref)
	}
	r.begun = err == nil
	if errors.Is(err, container.ErrCannotRun) {
		r.failStart(ctx, r.withoutSecrets(err, c, spec))
	}
	return nil
}

// withoutSecrets replaces the OCI runtime's reason for not running a program whose name may come from a Secret.
// The reason quotes that name, and would go to the ledger and the record. The runtime prints it in the log too.
func (r *runner) withoutSecrets(failure error, c *corev1.Container, spec *container.Spec) error {
	written := slices.Concat(c.Command, c.Args)
	if !spec.HasSecrets || len(written) == 0 || !strings.Contains(written[0], "$(") || written[0] == spec.Args[0] {
		return failure
	}
	_ = r.w.k.logs.Erase(spec.StdoutPath) // the failure to report is the container's
	return fmt.Errorf("%w: check that %q names a program; the runtime's reason is withheld, as it may show a Secret",
		container.ErrCannotRun, written[0])
}

// begin starts a created container. It fails only if the container cannot run or ctx ends.
func (r *runner) begin(ctx context.Context, ref container.Ref) (err error) {
	answered := r.w.k.retry(ctx, "start a container", func() error {
		err = r.w.k.config.Runtime.Start(ctx, ref)
		if errors.Is(err, container.ErrCannotRun) {
			return nil
		}
		return err
	})
	if !answered {
		return ctx.Err()
	}
	return err
}

func (r *runner) failStart(ctx context.Context, failure error) {
	r.w.queueEvent(corev1.EventTypeWarning, "Failed", failure.Error())
	r.w.commit(func() { r.history.Exit = &container.Exit{Code: codeStartError, At: time.Now()} })
	r.finish(ctx, failure)
}

// newContainerID is random, so what an interrupted create left behind cannot clash with the next one.
func newContainerID() string {
	var id [32]byte
	_, _ = rand.Read(id[:]) // it cannot fail
	return fmt.Sprintf("%x", id)
}
