package harness

import (
	"strconv"
	"testing"
)

// Enter returns the words that run a command on the host, with the caller's open files.
func (h *Host) Enter() []string {
	return []string{"nsenter", "--all", "--target", strconv.Itoa(h.Machine.PID())}
}

// EnterNetwork returns the words that run a command of the user's machine in the network of one of the farm's.
func (d *DevFarm) EnterNetwork(t testing.TB, machine string) []string {
	t.Helper()
	return append(d.Host.Enter(), "nsenter", "--net", "--target", d.initOf(t, machine))
}
