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

func TestALaunchThatIsCancelledBeforeTheCloudListsItIsTerminated(t *testing.T) {
	for name, test := range map[string]struct {
		outage time.Duration
		answer error
	}{
		"its answer is lost":       {0, errors.New("the answer was lost")},
		"it follows a long outage": {6 * time.Minute, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withLiveFarm(t, func(_ *testing.T, f *liveFarm) {
				f.cloud.with(func() {
					f.cloud.noBoot, f.cloud.down = true, errors.New("the cloud is down")
					f.cloud.after = func(request cloud.LaunchRequest) error {
						f.cloud.hidden[request.Name] = true
						return test.answer
					}
				})
				f.load(2)
				f.pass(test.outage)
				f.cloud.with(func() { f.cloud.down = nil })
				f.pass(time.Minute)
				f.apply("{apiVersion: v1, kind: NodeSet, metadata: {name: default}, spec: {max: 0}}")
				f.pass(2 * time.Minute)
				f.resign()
				f.lead()
				f.cloud.with(func() { clear(f.cloud.hidden) })
				f.pass(5 * time.Minute)
				f.expect(1, 0)
			})
		})
	}
}
