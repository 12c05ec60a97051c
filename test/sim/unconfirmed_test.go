package sim

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestAMachineThatJoinsAndIsLostBeforeTheCloudConfirmsItIsGone(t *testing.T) {
	withLiveFarm(t, func(t *testing.T, f *liveFarm) {
		var name string
		f.cloud.with(func() {
			f.cloud.after = func(request cloud.LaunchRequest) error {
				name, f.cloud.after, f.cloud.down = request.Name, nil, errors.New("the cloud is down")
				return f.cloud.down
			}
		})
		f.load(2)
		f.pass(2 * bootTime)
		f.cloud.with(func() { f.cloud.machines, f.cloud.down = nil, nil })
		f.silence(name)
		f.pass(3 * time.Minute)
		if state.Get[*corev1.Node](f.store.View(), "", name) == nil {
			t.Fatal("a machine that may be too new for the cloud's list was given up")
		}
		f.pass(2 * time.Minute)
		if state.Get[*corev1.Node](f.store.View(), "", name) != nil {
			t.Fatal("the Node of a machine that is gone was kept")
		}
		f.expect(2, 1)
	})
}
