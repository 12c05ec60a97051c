package images

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	// turnLength is how long a member has to copy an image before the next in line tries too.
	turnLength = 30 * time.Second
	firstRetry = time.Second
	// diskPeriod spaces the looks at a disk that something other than images may be filling.
	diskPeriod = 2 * time.Minute
)

// keeper is the state of Run.
type keeper struct {
	*Service
	// shortSince is when each image was first seen to lack a copy.
	shortSince map[string]time.Time
	// leftovers is true while a pod keeps an image here that is no longer imported.
	leftovers bool
	retry     time.Duration
}

// Run keeps this MCN's share of the imported images, tells the ledger which it holds, and cleans up the disk.
func (s *Service) Run(ctx context.Context) error {
	select {
	case <-s.opts.Synced:
	case <-ctx.Done():
		return nil
	}
	k := &keeper{Service: s}
	disk := time.NewTicker(diskPeriod)
	defer disk.Stop()
	var seen *state.View
	var again <-chan time.Time
	for {
		view, next := s.opts.Store.Watch()
		if view.Differs(seen, &api.Image{}, &api.Member{}, &corev1.Node{}) || (k.leftovers && view.Differs(seen, &corev1.Pod{})) {
			seen, again = view, nil
			if wait := k.pass(ctx); wait > 0 {
				again = time.After(wait)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-next:
		case <-again:
			seen = nil
		case <-s.changed:
			seen = nil
			s.cleanUp(ctx, false)
		case <-disk.C:
			s.cleanUp(ctx, false)
		}
	}
}

// pass returns how soon it must run again, or zero.
func (k *keeper) pass(ctx context.Context) time.Duration {
	held, err := k.reconcile(ctx)
	var wait time.Duration
	if err == nil {
		wait, err = k.copyShare(ctx, held)
	}
	if err == nil || ctx.Err() != nil {
		k.retry = 0
		return wait
	}
	k.retry = min(max(2*k.retry, firstRetry), turnLength)
	k.opts.Log.Warn("cannot keep the imported images", "error", err, "retry", k.retry)
	return k.retry
}

// reconcile drops the copies that the ledger no longer lists, and reports the rest. It returns their names.
func (k *keeper) reconcile(ctx context.Context) (map[string]bool, error) {
	k.adding.Lock()
	defer k.adding.Unlock()
	records, err := k.client().ImageService().List(ctx)
	if err != nil {
		return nil, err
	}
	view := k.opts.Store.View()
	listed := importedNames(view)
	held := map[string]bool{}
	var unlisted []string
	for _, record := range records {
		if record.Labels[labelImported] != "" && listed[record.Name] {
			held[record.Name] = true
		} else if record.Labels[labelImported] != "" {
			unlisted = append(unlisted, record.Name)
		}
	}
	if k.leftovers, err = k.removeUnlisted(ctx, records, unlisted); err != nil {
		return nil, err
	}
	if len(misreported(view, k.opts.MemberID, held)) == 0 {
		return held, nil
	}
	return held, k.opts.Store.Update(ctx, func(d *state.Draft) error {
		report(d, k.opts.MemberID, held)
		return nil
	})
}

// copyShare fetches the images whose turn has come to this MCN. It returns the time to its next turn, or zero.
func (k *keeper) copyShare(ctx context.Context, held map[string]bool) (wait time.Duration, err error) {
	view, before := k.opts.Store.View(), k.shortSince
	k.shortSince = map[string]time.Time{}
	for _, image := range state.List[*api.Image](view, "") {
		name := importedName(image)
		missing, candidates := shortfall(view, image)
		place := slices.Index(candidates, k.opts.MemberID)
		if place < 0 || held[name] {
			continue
		}
		since, known := before[name]
		if !known {
			since = time.Now()
		}
		k.shortSince[name] = since
		if left := time.Until(since.Add(time.Duration(place-missing+1) * turnLength)); left <= 0 {
			err = errors.Join(err, k.copyImported(ctx, image))
		} else if wait == 0 || left < wait {
			wait = left
		}
	}
	return wait, err
}

func importedNames(r state.Reader) map[string]bool {
	names := map[string]bool{}
	for _, image := range state.List[*api.Image](r, "") {
		names[importedName(image)] = true
	}
	return names
}
