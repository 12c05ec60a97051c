package admit

import (
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Farm keeps its organisation through a write that names none.
func Farm(_ state.Reader, farm, old *api.Farm) error {
	if old != nil && farm.Spec.Org == "" {
		farm.Spec.Org = old.Spec.Org
	}
	return nil
}
