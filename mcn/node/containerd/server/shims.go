package server

import (
	"context"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/events/exchange"
	"github.com/containerd/containerd/v2/core/metadata"
	runtimev2 "github.com/containerd/containerd/v2/core/runtime/v2"
	"github.com/containerd/containerd/v2/core/sandbox"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/errdefs"
	"github.com/containerd/plugin"
)

// As it starts, containerd deletes each task that has no process and is known not to be a sandbox. That loses the exit
// code of a container that ended while containerd or mcnd was down, so a Job that succeeded would run again. Here it
// cannot tell what is a sandbox, and so keeps every task. mcnd removes those that it has no use for.

// unknownSandboxes stands in for the store of sandboxes, which MCN does not use.
type unknownSandboxes struct{ sandbox.Store }

func (unknownSandboxes) Get(context.Context, string) (sandbox.Sandbox, error) {
	return sandbox.Sandbox{}, errdefs.ErrNotImplemented
}

// newShimManager takes the place of the shim plugin's own constructor.
func newShimManager(setup *plugin.InitContext) (any, error) {
	database, err := setup.GetSingle(plugins.MetadataPlugin)
	if err != nil {
		return nil, err
	}
	events, err := setup.GetSingle(plugins.EventPlugin)
	if err != nil {
		return nil, err
	}
	return runtimev2.NewShimManager(&runtimev2.ManagerConfig{
		Store:        metadata.NewContainerStore(database.(*metadata.DB)),
		SandboxStore: unknownSandboxes{},
		Events:       events.(*exchange.Exchange),
		Address:      setup.Properties[plugins.PropertyGRPCAddress],
		TTRPCAddress: setup.Properties[plugins.PropertyTTRPCAddress],
		// Every release of the shim has had its socket here, and mcnd looks for it here.
		SocketDir: filepath.Join(defaults.DefaultStateDir, "s"),
	})
}
