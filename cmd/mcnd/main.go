// Command mcnd is one Micro Cloud Node: a Kubernetes master and its kubelet, over containerd.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/micro-cloud-node/mcn/mcn/daemon"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	daemon.PauseIfAsked()
	config, err := configure(os.Args[1:], os.LookupEnv, os.Stdout)
	if errors.Is(err, errAnswered) {
		return
	} else if err != nil {
		exit(exitUsage, err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: config.LogLevel}))
	slog.SetDefault(log)
	if err = daemon.Run(ctx, config, log); errors.Is(err, daemon.ErrRestart) {
		err = restart()
	}
	if err != nil {
		exit(exitFailure, err)
	}
}

// restart replaces the process and keeps its ID, so it needs no service manager. It returns only if it fails.
func restart() error {
	program, err := os.Executable()
	if err == nil {
		err = syscall.Exec(program, os.Args, os.Environ())
	}
	return fmt.Errorf("start again: %w", err)
}

func exit(code int, err error) {
	fmt.Fprintln(os.Stderr, "mcnd:", err)
	os.Exit(code)
}
