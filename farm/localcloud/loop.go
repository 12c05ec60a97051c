package localcloud

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// loopAttempts bounds the race with other programs for a free device.
const loopAttempts = 20

var errMounted = errors.New("the device is mounted")

// loopDevice clears itself when its last user ends, so a cloud that is killed leaves none behind.
type loopDevice struct{ held *os.File }

// newLoopDevice makes a device of a file, and the node by which one machine reaches it.
func newLoopDevice(file, node string) (*loopDevice, error) {
	backing, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for attempt := 1; ; attempt++ {
		held, err := configureFree(control, backing)
		if errors.Is(err, unix.EBUSY) && attempt < loopAttempts {
			continue
		} else if err != nil {
			return nil, err
		}
		device := &loopDevice{held}
		if err := device.show(node); err != nil {
			return nil, errors.Join(err, held.Close())
		}
		return device, nil
	}
}

func (l *loopDevice) show(node string) error {
	var info unix.Stat_t
	if err := errors.Join(unix.Fstat(int(l.held.Fd()), &info), os.MkdirAll(filepath.Dir(node), 0o755)); err != nil {
		return err
	}
	return unix.Mknod(node, unix.S_IFBLK|0o600, int(info.Rdev))
}

func configureFree(control, backing *os.File) (*os.File, error) {
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

// release takes the device away, unless it is mounted.
func (l *loopDevice) release(node string) error {
	// The kernel refuses an exclusive open of a mounted device, and a mount of one that is so opened.
	claim, err := os.OpenFile(l.held.Name(), os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return errMounted
	} else if err != nil {
		return err
	}
	defer claim.Close()
	_ = os.Remove(node) // it went with the machine, if that has ended
	return errors.Join(l.held.Sync(), l.held.Close())
}
