package peers

import (
	"testing"

	"github.com/micro-cloud-node/mcn/test/harness"
)

type mcn struct {
	deployments
	farm    *harness.Farm
	archive string
}

func newMCN(_ *testing.B, farm *harness.Farm, archive string) orchestrator {
	return &mcn{farm: farm, archive: archive}
}

func (m *mcn) found(b *testing.B, host *harness.Host) {
	host.Start(b)
	pollCommand(b, host, "mcnctl", "image", "import", m.archive)
	m.farm.Hosts, m.api = append(m.farm.Hosts, host), host.API(b).Clientset
	m.awaitNodes(b, 1)
}

func (m *mcn) join(b *testing.B, host *harness.Host, size int) {
	host.Start(b, m.farm.JoinFlags(b)...)
	m.awaitNodes(b, size)
}
