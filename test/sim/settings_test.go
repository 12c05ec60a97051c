package sim

import (
	"testing"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/registry"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestTheRegionStaysWhileMachinesAreThere(t *testing.T) {
	withLiveFarm(t, func(t *testing.T, f *liveFarm) {
		move := func(region string) error {
			return f.store.Update(t.Context(), func(d *state.Draft) error {
				farm := state.Edit(lookup.Farm(d))
				farm.Spec.Cloud.Settings = map[string]string{"region": region}
				_, err := registry.Update(d, farm, "test")
				return err
			})
		}
		expectText(t, move("north"), "<nil>")
		f.load(2)
		f.pass(time.Minute)
		expectText(t, move("south"), `cannot change while the farm has machines in "north", such as `+f.expect(1, 1)[0].Name)
		expectText(t, move("north"), "<nil>")
		f.load(1)
		f.pass(time.Hour)
		expectText(t, move("south"), "<nil>")
	})
}
