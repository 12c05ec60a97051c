package ledger

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

const fullDiskRetry = 500 * time.Millisecond

// disk waits out a full disk, which would otherwise end the daemon at each start.
type disk struct {
	ctx    context.Context
	report func(error)
	full   atomic.Bool
}

// note reports a change between full and not, and says whether the write failed for lack of space.
func (d *disk) note(err error) bool {
	// Some of bbolt's errors keep only their cause's text.
	full := err != nil && strings.Contains(err.Error(), syscall.ENOSPC.Error())
	if d.full.Swap(full) != full {
		if full {
			d.report(errors.New("the disk of the data folder is full, so the ledger cannot be written"))
		} else {
			d.report(nil)
		}
	}
	return full
}

func (d *disk) insist(write func() error) error {
	for {
		err := write()
		if !d.note(err) {
			return err
		}
		select {
		case <-d.ctx.Done():
			return err
		case <-time.After(fullDiskRetry):
		}
	}
}

// logStore lets an append fail, which raft survives, and insists on a term or a vote, where raft would panic.
type logStore struct {
	*raftboltdb.BoltStore
	disk *disk
}

func (s logStore) StoreLogs(entries []*raft.Log) error {
	err := s.BoltStore.StoreLogs(entries)
	s.disk.note(err)
	return err
}

func (s logStore) Set(key, value []byte) error {
	return s.disk.insist(func() error { return s.BoltStore.Set(key, value) })
}

func (s logStore) SetUint64(key []byte, value uint64) error {
	return s.disk.insist(func() error { return s.BoltStore.SetUint64(key, value) })
}
