package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	recordFile    = "lab.json"
	recordVersion = 1
)

// record lists what the kernel does not take away by itself when a lab's processes end.
// It is written before any of that is made.
type record struct {
	Version   int      `json:"version"`
	ID        string   `json:"id"`
	Cgroups   []string `json:"cgroups"`
	Temporary bool     `json:"temporary,omitempty"`
}

func (r record) write(dir string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, recordFile)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Sweep ends the processes, and removes the cgroups and disks, of the lab in a folder. It is
// needed only when a lab's owner and keeper were both killed, and does nothing where there is no lab.
func Sweep(dir string) error {
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if r.Version != recordVersion {
		return fmt.Errorf("%s has version %d, and this program reads version %d", path, r.Version, recordVersion)
	}
	for _, cgroup := range r.Cgroups {
		if filepath.Base(cgroup) != "mcn-lab-"+r.ID {
			return fmt.Errorf("%s names the cgroup %s, which is not the lab's", path, cgroup)
		}
		if err := removeCgroup(cgroup); err != nil {
			return err
		}
	}
	if r.Temporary {
		return os.RemoveAll(dir)
	}
	if err := os.RemoveAll(filepath.Join(dir, hostsFolder)); err != nil {
		return err
	}
	return os.RemoveAll(path)
}
