package folder

import (
	"errors"
	"os"
	"path/filepath"
)

// scratchName cannot be the name of a copy.
const scratchName = ".importing"

// Scratch returns a new, empty folder on the volumes' file system. Unless Install takes it, ClearScratch deletes it.
func (r Root) Scratch() (string, error) {
	parent := filepath.Join(string(r), scratchName)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, dataMode)
}

// Install makes a scratch folder the data of a new copy, which is yet to be sealed.
func (r Root) Install(scratch, folder string) error {
	dir, err := r.dir(folder)
	if err != nil {
		return err
	}
	return errors.Join(os.Mkdir(dir, 0o700), os.Rename(scratch, filepath.Join(dir, dataName)))
}

// ClearScratch deletes what a killed daemon was importing.
func (r Root) ClearScratch() error { return os.RemoveAll(filepath.Join(string(r), scratchName)) }
