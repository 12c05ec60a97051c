package peers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/micro-cloud-node/mcn/test/harness"
)

// usage is that of every process on a host. Its memory leaves out the host's init, which is this program.
type usage struct {
	megabytes float64
	cpu       time.Duration
	written   int64
}

func usageOf(b *testing.B, host *harness.Host) (u usage) {
	processes, err := filepath.Glob(host.Machine.Path("/proc") + "/[0-9]*")
	harness.Must(b, err)
	for _, process := range processes {
		if filepath.Base(process) != "1" {
			u.megabytes += float64(number(process+"/smaps_rollup", "Pss:")) / 1024
			u.written += number(process+"/io", "write_bytes:")
		}
	}
	// The cgroup also counts processes that have come and gone.
	cgroups := host.Machine.Path("/sys/fs/cgroup")
	u.cpu = time.Duration(max(number(cgroups+"/cpuacct/cpuacct.usage", ""), 1000*number(cgroups+"/cpu.stat", "usage_usec")))
	if u.megabytes == 0 || u.cpu == 0 {
		b.Fatalf("the usage of %s cannot be read: %+v", host.Name, u)
	}
	return u
}

// number returns the number after a label at the start of a line, or 0 if the file or the label is not there.
func number(file, label string) int64 {
	text, _ := os.ReadFile(file) // a process may have ended
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, label); found {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, _ := strconv.ParseInt(digits, 10, 64) // the kernel wrote it
			return n
		}
	}
	return 0
}
