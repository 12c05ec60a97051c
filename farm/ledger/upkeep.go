package ledger

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const (
	// The log is trimmed once it has maxEntries, to at most keptEntries. Those spare a member that is a little behind
	// from being sent a snapshot.
	maxEntries, keptEntries = 2560, 512

	upkeepRetry = 2 * time.Second
	// trimPatience allows for one retry.
	trimPatience = 2 * upkeepRetry
	// startRoom is what a daemon that starts on a full disk is given from the reserve, and startTime for how long.
	startRoom = 1 << 20
	startTime = 10 * time.Second
)

// makeRoomToStart is called before raft uses the files. It returns when the room may be taken back.
func (l *Ledger) makeRoomToStart() time.Time {
	if l.room.free() >= startRoom {
		return time.Time{}
	}
	if l.logs.bytes.Load() > l.logLimit() && !l.room.fits(l.fsm.sizes.total()+startRoom) {
		// The log has itself filled the disk, and only its unused pages can make room for the snapshot that trims it.
		if err := l.logs.releaseUnused(); err != nil {
			l.log.Warn("could not free the unused part of the ledger's log", "error", err)
		}
	}
	l.room.giveUp(startRoom)()
	return time.Now().Add(startTime)
}

// awaitTrim holds back a new leader's writes while its log fills the disk. They would take the little room that upkeep
// needs to trim the log, and nothing else can make more.
func (l *Ledger) awaitTrim(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, trimPatience)
	defer cancel()
	for l.logFillsDisk() && ctx.Err() == nil {
		wait.Sleep(ctx, retryPause)
	}
}

// logFillsDisk reports whether the log is far over its limit, as release 0.1.0 could leave it, on a disk with no room.
func (l *Ledger) logFillsDisk() bool {
	const farOver = 4
	return l.logs.end.Load() > farOver*l.logLimit() && !l.room.fits(l.room.headroom)
}

// upkeep keeps the files in proportion to the state, and the ledger's room allocated. It wakes after a write, and
// otherwise only to retry what failed.
func (l *Ledger) upkeep(claimFrom time.Time) {
	var trimmedAt uint64
	for {
		l.reportSize()
		var trimErr error
		// With nothing applied since the last snapshot, another would trim nothing.
		if batches := l.fsm.batches.Load(); batches != trimmedAt && l.needsSnapshot() {
			trimErr = l.trimLog()
			if trimErr == nil {
				trimmedAt = batches
			}
		}
		// The log fills its unused pages again before each trim, so it may have more of them.
		err := errors.Join(trimErr, l.shrink(l.logs.file, 3*l.room.headroom), l.shrink(l.fsm.file, l.room.headroom))
		if errors.Is(err, errUnsynced) {
			l.stop(err)
			return
		}
		if err != nil {
			l.log.Debug("trimming the ledger will be tried again", "error", err)
		}
		var retry <-chan time.Time
		if time.Now().Before(claimFrom) || l.claimRoom() != nil || err != nil {
			retry = time.After(upkeepRetry)
		}
		written := l.fsm.written
		if err != nil {
			written = nil // each attempt may copy the whole state
		}
		select {
		case <-l.ctx.Done():
			return
		case <-written:
		case <-retry:
		case done := <-l.purges:
			err := l.purge()
			done <- err
			if errors.Is(err, errUnsynced) {
				l.stop(err)
				return
			}
		}
	}
}

// claimRoom fills the reserve first, as only it can be given up for the next snapshot.
func (l *Ledger) claimRoom() error {
	return errors.Join(l.room.refill(l.fsm.sizes.total()), l.logs.keepHeadroom(), l.fsm.file.keepHeadroom())
}

// logLimit grows with the state, so that snapshots never cost more than the writes that they follow.
func (l *Ledger) logLimit() int64 { return l.fsm.sizes.total() + 2*l.room.headroom }

// logIsCramped reports whether the log is using up its headroom, and the disk has no more.
func (l *Ledger) logIsCramped() bool {
	return l.logs.spare() < l.room.headroom/2 && l.room.free() < l.room.headroom
}

func (l *Ledger) needsSnapshot() bool {
	logBytes := l.logs.bytes.Load()
	stateHasShrunk := l.fsm.snapshotBytes.Load() > 2*l.fsm.sizes.total()+l.room.headroom
	return logBytes > l.logLimit() || l.logs.entries.Load() >= maxEntries || stateHasShrunk ||
		(logBytes > l.room.headroom/8 && l.logIsCramped())
}

// trimLog takes a snapshot, after which raft drops the entries that are not to be kept.
func (l *Ledger) trimLog() error {
	if !l.room.fits(l.fsm.sizes.total()) {
		return fmt.Errorf("take a snapshot: %w", syscall.ENOSPC)
	}
	keptBytes := l.room.headroom / 2
	if l.room.free() < l.room.headroom {
		keptBytes = l.room.headroom / 16
	}
	kept, err := l.logs.tail(keptBytes, keptEntries)
	if err != nil {
		return err
	}
	settings := l.raft.ReloadableConfig()
	settings.TrailingLogs = kept
	if err := l.raft.ReloadConfig(settings); err != nil {
		return err
	}
	return l.wait(l.ctx, l.raft.Snapshot())
}

// shrink compacts a file once over half of it, and the slack, is unused.
func (l *Ledger) shrink(f *file, slack int64) error {
	if f.unused.Load() <= f.live()+slack {
		return nil
	}
	return f.compact()
}
