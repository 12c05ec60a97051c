package daemon

import (
	"context"

	"github.com/micro-cloud-node/mcn/mcn/node/containerd"
	"github.com/micro-cloud-node/mcn/mcn/node/containerd/server"
	"github.com/micro-cloud-node/mcn/mcn/node/freezer"
	"github.com/micro-cloud-node/mcn/mcn/node/health"
)

func wireRuntime(n *node) (err error) {
	n.runtime, err = containerd.New(n.config.DataDir, n.log)
	if err != nil {
		return err
	}
	if err := n.runtime.ScrubDatabase(n.ctx); err != nil {
		n.log.Warn("Secrets may remain in containerd's database until mcnd next starts", "error", err)
	}
	report := n.health.NewCheck(health.Problem{
		Condition: health.RuntimeUnavailable, Code: "ContainerdDown", Message: "containerd",
	})
	n.run("containerd", n.runtime.Run)
	n.run("containerd monitor", func(ctx context.Context) error { return n.runtime.Monitor(ctx, report) })
	return nil
}

// TakeRoleIfAsked never returns in a copy of mcnd that was started as the private containerd, to relay a call of
// containerd's, to hold a pod's process namespace open, or to watch over a freeze.
func TakeRoleIfAsked() {
	containerd.ServeIfAsked(server.Main)
	containerd.PauseIfAsked()
	containerd.RelayIfAsked()
	freezer.WatchIfAsked()
}
