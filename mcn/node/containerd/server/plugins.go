package server

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/log"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"

	// Each of these registers its plugins.
	_ "github.com/containerd/containerd/v2/plugins/content/local/plugin"
	_ "github.com/containerd/containerd/v2/plugins/diff/walking/plugin"
	_ "github.com/containerd/containerd/v2/plugins/events"
	_ "github.com/containerd/containerd/v2/plugins/gc"
	_ "github.com/containerd/containerd/v2/plugins/leases"
	_ "github.com/containerd/containerd/v2/plugins/metadata"
	_ "github.com/containerd/containerd/v2/plugins/services/containers"
	_ "github.com/containerd/containerd/v2/plugins/services/content"
	_ "github.com/containerd/containerd/v2/plugins/services/diff"
	_ "github.com/containerd/containerd/v2/plugins/services/events"
	_ "github.com/containerd/containerd/v2/plugins/services/images"
	_ "github.com/containerd/containerd/v2/plugins/services/introspection"
	_ "github.com/containerd/containerd/v2/plugins/services/leases"
	_ "github.com/containerd/containerd/v2/plugins/services/namespaces"
	_ "github.com/containerd/containerd/v2/plugins/services/snapshots"
	_ "github.com/containerd/containerd/v2/plugins/services/tasks"
	_ "github.com/containerd/containerd/v2/plugins/services/version"
	_ "github.com/containerd/containerd/v2/plugins/services/warning"
	_ "github.com/containerd/containerd/v2/plugins/snapshots/native/plugin"
	_ "github.com/containerd/containerd/v2/plugins/snapshots/overlay/plugin"
)

// collectorSettings have the collector run shortly after a deletion, and else seldom. By default it looks for work many
// times a second. They are JSON because their type is private to the plugin.
const collectorSettings = `{"PauseThreshold": 0.0001, "DeletionThreshold": 1, "ScheduleDelay": "250ms"}`

// loadPlugins starts every plugin after those that it needs, each in the folders that a whole containerd gives it.
func loadPlugins(ctx context.Context, at paths) (*plugin.Set, error) {
	loaded := plugin.NewPluginSet()
	none := func(*plugin.Registration) bool { return false }
	for _, registration := range registry.Graph(none) {
		name := registration.URI()
		setup := plugin.NewContext(ctx, loaded, map[string]string{
			plugins.PropertyRootDir:      filepath.Join(at.root, name),
			plugins.PropertyStateDir:     filepath.Join(at.state, name),
			plugins.PropertyGRPCAddress:  at.socket,
			plugins.PropertyTTRPCAddress: at.eventSocket(),
		})
		setup.Config = registration.Config
		if registration.Type == plugins.GCPlugin {
			if err := json.Unmarshal([]byte(collectorSettings), setup.Config); err != nil {
				return nil, fmt.Errorf("configure %s: %w", name, err)
			}
		}
		if registration.Type == plugins.ShimPlugin {
			registration.InitFn = newShimManager
		}
		started := registration.Init(setup)
		if err := started.Err(); err != nil {
			if registration.Type != plugins.SnapshotPlugin {
				return nil, fmt.Errorf("start %s: %w", name, err)
			}
			// A snapshotter fails on a file system that does not suit it, and mcnd then uses the other.
			log.L.WithError(err).Error(name + " cannot be used")
		}
		if err := loaded.Add(started); err != nil {
			return nil, fmt.Errorf("add %s: %w", name, err)
		}
	}
	return loaded, nil
}
