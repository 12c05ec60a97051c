package containerd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

// answerTimeout is how long containerd has to answer someone who is waiting at a terminal.
const answerTimeout = 10 * time.Second

// existing returns the runtime that is recorded in a data folder, or nil if mcnd has recorded none there.
func existing(dataDir string, log *slog.Logger) (*Runtime, error) {
	if _, err := os.Stat(filepath.Join(dataDir, choiceFile)); os.IsNotExist(err) {
		return nil, nil
	}
	return New(dataDir, log)
}

func (r *Runtime) version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	version, err := r.client.Version(ctx)
	if err != nil {
		return "", fmt.Errorf("containerd does not answer at %s", r.socket())
	}
	return version.Version, nil
}

// Examine describes the containerd of a data folder, and names its snapshotter if one has been chosen. It changes
// nothing.
func Examine(ctx context.Context, dataDir string, log *slog.Logger) (description, snapshotter string, err error) {
	if err := Check(dataDir); err != nil {
		return "", "", err
	}
	r, err := existing(dataDir, log)
	if r == nil {
		return "the programs that run containers are installed", "", err
	}
	defer r.client.Close()
	if r.choice.Private && runningPrivate() == 0 {
		return "mcnd starts a containerd of its own", r.Snapshotter(), nil
	} else if !listening(r.socket()) {
		return "", r.Snapshotter(), fmt.Errorf("containerd is not running at %s", r.socket())
	}
	version, err := r.version(ctx)
	return fmt.Sprintf("containerd %s at %s, with %s", version, r.socket(), filepath.Base(r.ociProgram)), r.Snapshotter(), err
}

// Clear kills and removes the pods of a data folder on which no daemon runs, and ends its private containerd.
// Images stay.
func Clear(ctx context.Context, dataDir string, log *slog.Logger) error {
	r, err := existing(dataDir, log)
	if r == nil {
		return err
	}
	defer r.client.Close()
	pid := 0
	if r.choice.Private {
		pid, err = r.ensurePrivate(ctx)
		if err != nil {
			return err
		}
	}
	err = r.removePods(ctx)
	if pid == 0 {
		return err
	}
	return errors.Join(err, stopPrivate(ctx, pid))
}

func (r *Runtime) removePods(ctx context.Context) error {
	if _, err := r.version(ctx); err != nil {
		return fmt.Errorf("%w, so pods cannot be removed: start it and try again", err)
	}
	pods, err := r.List(ctx)
	if err != nil {
		return err
	}
	for pod := range pods {
		if err := r.RemovePod(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}
