// Package daemon is one MCN: the only place that picks the concrete parts and wires them together.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/micro-cloud-node/mcn/farm/membership/peer"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/node/containerd"
	"github.com/micro-cloud-node/mcn/mcn/sys/instance"
)

// ErrRestart asks for the daemon to be started again at once. Its pods keep running.
var ErrRestart = errors.New("mcnd must start again")

// parts are wired in this order, so each may use what those before it have put on the node.
var parts = []func(*node) error{
	wireSettings,
	wireMembership,
	wireBackends,
	wireRuntime,
	wireImages,
	wireNetwork,
	wireSleep,
	wireTokens,
	wireVolumes,
	wireStandbys,
	wireKubelet,
	wireDiskGuard,
	wireUsage,
	wireSignals,
	wireNodeGroups,
	wireWorkloads,
	wireScaling,
	wireMoves,
	wireBackups,
	wireBalancer,
	wireIngress,
	wireWebhooks,
	wireAggregation,
	wireAPI,
	wireKubeletPort,
	wireMaster,
	wireStatusPort,
	wireNotify,
	wireMemory,
}

// Run is mcnd. It returns nil when the context ends, and leaves the pods running.
// Everything that can be refused is checked before the machine or the farm is changed.
func Run(ctx context.Context, config Config, log *slog.Logger) error {
	if err := config.check(); err != nil {
		return SettingError{err}
	}
	if os.Geteuid() != 0 {
		return errors.New("mcnd must run as root, because it makes containers and network interfaces: start it with sudo")
	}
	if err := containerd.Check(config.DataDir); err != nil {
		return err
	}
	if err := instance.Hold.Await(ctx); err != nil {
		return nil //nolint:nilerr // Await fails only when the context ends
	}
	// The loops must outlive ctx, because stopping the pods needs them. life ends once prepareToStop has returned.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(nil)
	n := newNode(life, config, log)
	defer n.close()
	stopWatching := context.AfterFunc(ctx, func() {
		next := n.prepareToStop(context.Cause(ctx))
		end(next)
	})
	defer stopWatching()
	n.tellSystemd()
	err := n.start()
	if err == nil {
		log.Info("mcnd is running",
			"version", api.Version, "node", n.name, "address", n.config.Advertise, "kubeconfig", n.kubeconfigPath())
		<-n.ctx.Done()
	}
	if ctx.Err() != nil {
		<-life.Done()
		if errors.Is(context.Cause(life), ErrRestart) {
			return ErrRestart
		}
		return nil
	}
	if cause := context.Cause(n.ctx); errors.Is(cause, peer.ErrRemoved) {
		return n.leave(ctx)
	} else if cause != nil {
		return cause
	}
	return err
}

func (n *node) start() error {
	steps := []func() error{n.lockDataDir, n.trimLogs, n.listen, n.loadIdentity, n.registerProcess, n.prepareLedger, n.openLedger, n.enterFarm}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	for _, wire := range parts {
		if err := wire(n); err != nil {
			return fmt.Errorf("start: %w", err)
		}
	}
	close(n.wired)
	return nil
}
