package cloud

import (
	"crypto/sha256"
	"fmt"
)

// Key is the provider's idempotency key for a launch. The token tells it from an earlier launch under the same name.
func (r LaunchRequest) Key() [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "launch %s %s %s", r.FarmID, r.Name, r.Token))
}

// Key is the provider's idempotency key for a disk.
func (r CreateDiskRequest) Key() [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "disk %s %s", r.FarmID, r.Name))
}

// GiB is the disk's size in whole gibibytes.
func (r CreateDiskRequest) GiB() int64 { return (r.SizeBytes-1)>>30 + 1 }
