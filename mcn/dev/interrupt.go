package dev

import "github.com/micro-cloud-node/mcn/farm/localcloud"

// Interrupt tells a spot machine of the farm in a folder that the cloud will take it back.
func Interrupt(dir, machine string) error {
	f, err := folderAt(dir)
	if err != nil {
		return err
	}
	return localcloud.Interrupt(f.lab(), machine)
}
