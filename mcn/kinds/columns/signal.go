package columns

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/micro-cloud-node/mcn/mcn/api"
)

// Signal shows the size that a signal holds, and for how long.
func Signal() []Column[*api.Signal] {
	return table(
		text("Target", func(s *api.Signal) string { return s.Spec.Target.String() }),
		text("Direction", func(s *api.Signal) string { return orNone(string(cmp.Or(s.Status.Direction, s.Spec.Direction))) }),
		number("Size", func(s *api.Signal) int32 { return s.Status.Size }),
		text("Phase", func(s *api.Signal) string { return string(cmp.Or(s.Status.Phase, api.SignalWaiting)) }),
		timed("Expires", func(s *api.Signal, now time.Time) string {
			if s.Status.Expires == nil || !s.Status.Expires.After(now) {
				return none
			}
			return "in " + duration.HumanDuration(s.Status.Expires.Sub(now))
		}),
		text("Reason", func(s *api.Signal) string { return s.Spec.Reason }),
		wide(text("Message", func(s *api.Signal) string { return s.Status.Message })),
	)
}
