// Command mcnctl works with an MCN farm from the command line.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/micro-cloud-node/mcn/mcn/ctl"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to finish. A second one ends it at once.
	context.AfterFunc(ctx, stop)
	os.Exit(ctl.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
