package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const shownLogLines = 25

// logs maps a name for each log of each host to its path.
func (f *Farm) logs() map[string]string {
	paths := map[string]string{}
	for _, host := range f.Lab.Hosts() {
		for _, pattern := range []string{"/var/log/*.log", DevDir + "/logs/*.log"} {
			logs, _ := filepath.Glob(host.Path(pattern)) // the patterns are well formed
			for _, log := range logs {
				paths[host.Name()+"-"+filepath.Base(log)] = log
			}
		}
	}
	return paths
}

// races returns the first report of the race detector in each log. Only the programs of `make race` write any.
func (f *Farm) races() (err error) {
	for name, path := range f.logs() {
		content, _ := os.ReadFile(path) // a log that is gone reports nothing
		if _, report, found := bytes.Cut(content, []byte("WARNING: DATA RACE")); found {
			report, _, _ = bytes.Cut(report, []byte("=========="))
			err = errors.Join(err, fmt.Errorf("a data race in %s:%s", name, report))
		}
	}
	return err
}

// showLogsOnFailure prints the end of each host's logs, and keeps whole copies.
func (f *Farm) showLogsOnFailure(t testing.TB) {
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		kept, err := os.MkdirTemp("", "mcn-test-logs-")
		Must(t, err)
		for name, path := range f.logs() {
			showLog(t, path, filepath.Join(kept, name))
		}
	})
}

func showLog(t testing.TB, log, kept string) {
	content, err := os.ReadFile(log)
	if err == nil {
		err = os.WriteFile(kept, content, 0o600)
	}
	if err != nil {
		t.Log(err)
	}
	lines := strings.SplitAfter(string(content), "\n")
	t.Logf("the end of %s:\n%s", kept, strings.Join(lines[max(0, len(lines)-shownLogLines):], ""))
}
