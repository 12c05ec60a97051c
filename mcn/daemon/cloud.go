package daemon

import (
	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/farm/spot"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/backend"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func wireCloud(n *node) {
	open := func(r state.Reader, spec *api.Backend) (cloud.Interruptions, error) {
		client, err := backend.Open(r, n.config.BackendDir, spec)
		return cloud.Client{Backend: client}, err
	}
	n.run("spot", (&spot.Watcher{Store: n.store, MemberID: n.id, NodeName: n.name, Open: open, Log: n.log}).Run)
}
