// Package server is the private containerd: containerd's own services, with only the plugins that MCN uses.
//
// It is a part of mcnd's program, so that the two processes share the pages of their code, most of which is the same. It is
// a process of its own, so that a restart, a hang or the restrictions of one do not touch the other.
package server

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/log"

	"github.com/micro-cloud-node/mcn/mcn/sys/heap"
)

// paths say where containerd keeps its things.
type paths struct {
	// root outlasts a reboot, and state does not.
	root, state string
	socket      string
}

// eventSocket is where shims send their events. Running shims have this path from the containerd that started them.
func (p paths) eventSocket() string { return p.socket + ".ttrpc" }

// pathsIn reads the folder that mcnd has prepared, in which root is a link. So the command line is always the same, and
// holds no name of the user's that a systemd unit would have to quote.
func pathsIn(dir string) (paths, error) {
	root, err := os.Readlink(filepath.Join(dir, "root"))
	return paths{root: root, state: filepath.Join(dir, "state"), socket: filepath.Join(dir, "containerd.sock")}, err
}

// Main takes the folder that mcnd has prepared, and never returns. A signal ends it at once: its containers keep
// running, and its database is whole after every transaction.
func Main(dir string) {
	err := run(context.Background(), dir)
	fmt.Fprintln(os.Stderr, "containerd:", err)
	os.Exit(1)
}

// run returns only if it fails.
func run(ctx context.Context, dir string) error {
	at, err := pathsIn(dir)
	if err != nil {
		return err
	}
	go func() { _ = heap.Tune(ctx) }() // it does not fail
	// A write to a log that nobody reads must not end the process. Shims would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if err := log.SetLevel("error"); err != nil {
		return err
	}
	if err := os.MkdirAll(at.state, 0o711); err != nil {
		return err
	}
	if err := prepareTempMounts(filepath.Join(at.root, "tmpmounts")); err != nil {
		return fmt.Errorf("prepare the folder in which images are unpacked: %w", err)
	}
	loaded, err := loadPlugins(ctx, at)
	if err != nil {
		return err
	}
	return serve(ctx, at, loaded)
}

// prepareTempMounts also removes the mounts of an earlier process that died while it unpacked an image.
func prepareTempMounts(dir string) error {
	if err := mount.SetTempMountLocation(dir); err != nil {
		return err
	}
	stuck, err := mount.CleanupTempMounts(0)
	for _, cause := range stuck {
		log.L.WithError(cause).Error("a temporary mount stays")
	}
	return err
}
