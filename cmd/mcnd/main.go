// Command mcnd is one Micro Cloud Node: a Kubernetes master and its kubelet, over containerd.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/micro-cloud-node/mcn/farm/membership/recovery"
	"github.com/micro-cloud-node/mcn/mcn/daemon"
	"github.com/micro-cloud-node/mcn/mcn/sys/instance"
)

// systemd restarts mcnd after exitFailure, and not after the other two. None may be 2: Go exits with that after a
// crash, which must lead to a restart.
const (
	exitFailure = 1
	exitRemoved = 3
	exitUsage   = 78 // EX_CONFIG
)

func main() {
	daemon.TakeRoleIfAsked()
	// containerd, its shims and the OCI runtime inherit the umask, and make containers' roots and mount points under it.
	// Whatever is private has a mode of its own.
	syscall.Umask(0o022)
	config, job, err := configure(os.Args[1:], os.LookupEnv, os.Stdout)
	if errors.Is(err, errAnswered) {
		return
	} else if err != nil {
		exit(daemon.SettingError{Err: err})
	}
	ctx := untilSignal()
	log := instance.NewLog(config.LogLevel)
	slog.SetDefault(log)
	if job != "" {
		err = daemon.Do(ctx, job, config, os.Stdin, os.Stdout, log)
	} else {
		err = daemon.Run(ctx, config, log)
		if errors.Is(err, daemon.ErrRestart) {
			err = restart()
		}
	}
	if err != nil {
		exit(err)
	}
}

// untilSignal's context ends with the first signal. A second SIGINT or SIGTERM ends the process at once.
func untilSignal() context.Context {
	ctx, stop := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, instance.StopPods)
	go func() {
		for received := range signals {
			if received != instance.StopPods {
				break
			}
			stop(daemon.ErrStopPods)
		}
		stop(nil)
		toldToEnd.Store(true)
		signal.Reset(os.Interrupt, syscall.SIGTERM)
	}()
	return ctx
}

var toldToEnd atomic.Bool

// restart runs mcnd again under the same process ID, so it needs no service manager. It returns only if that fails,
// or if SIGINT or SIGTERM has come in the meantime.
func restart() error {
	if toldToEnd.Load() {
		return nil
	}
	program, err := os.Executable()
	if err == nil {
		err = syscall.Exec(program, os.Args, os.Environ())
	}
	return fmt.Errorf("start again: %w", err)
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "mcnd:", err)
	instance.Status(err.Error())
	switch {
	case errors.As(err, new(daemon.SettingError)):
		os.Exit(exitUsage)
	case errors.Is(err, recovery.ErrLeft):
		os.Exit(exitRemoved)
	}
	os.Exit(exitFailure)
}
