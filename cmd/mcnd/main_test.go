package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/micro-cloud-node/mcn/systemd"
)

func TestTheUnitRestartsAfterACrashAndNotAfterARefusal(t *testing.T) {
	// A panic and the watchdog's SIGABRT both end a Go program with this.
	const crash = 2
	want := fmt.Sprintf("\nRestartPreventExitStatus=%d %d\n", exitUsage, exitRemoved)
	if !strings.Contains(systemd.Unit, want) || exitUsage == crash || exitRemoved == crash {
		t.Errorf("the unit must have %q, with neither being %d", want, crash)
	}
}
