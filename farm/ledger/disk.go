package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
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

// DamageError reports that one of the ledger's files cannot be read.
type DamageError struct {
	Path  string
	Cause error
}

func (e *DamageError) Error() string { return fmt.Sprintf("%s is damaged: %v", e.Path, e.Cause) }

// InLog reports whether the file is the log. The other can be rebuilt from it.
func (e *DamageError) InLog() bool { return filepath.Base(e.Path) == logFile }

// verify walks a bbolt file, which panics or faults where a page is damaged.
func verify(path string) (err error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = &DamageError{Path: path, Cause: fmt.Errorf("%v", cause)}
		}
		// After a panic in Open, bbolt still holds its lock.
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		_ = file.Close()
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{
		ReadOnly: true, PreLoadFreelist: true, Timeout: time.Second,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("another process has %s open", path)
	} else if err != nil {
		return &DamageError{Path: path, Cause: err}
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}
