package e2e

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/poll"
)

// clockFile is that of package clock, which would shift this program's own time if it were imported.
const clockFile = "/var/lib/clock-shift"

// clockDaemon builds mcnd and its companions, and returns mcnd's path. It and mcnd-wireguard also import test/clock.
func clockDaemon(t *testing.T) string {
	dir := t.TempDir()
	source, overlay := filepath.Join(dir, "clock.go"), filepath.Join(dir, "overlay.json")
	harness.Must(t, os.WriteFile(source, []byte("package main\nimport _ \"github.com/micro-cloud-node/mcn/test/clock\"\n"), 0o600))
	harness.Must(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %[3]q, %[2]q: %[3]q}}`,
		harness.Source("cmd/mcnd/shifted.go"), harness.Source("cmd/mcnd-wireguard/shifted.go"), source), 0o600))
	build := exec.Command("go", "build", "-buildvcs=false", "-overlay", overlay, "-ldflags=-s -w -checklinkname=0",
		"-o", dir+"/", "./cmd/mcnd...")
	build.Dir, build.Env = harness.Source("."), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build mcnd with a clock of its own: %v\n%s", err, output)
	}
	return filepath.Join(dir, "mcnd")
}

func clockShift(t *testing.T, h *harness.Host, shift time.Duration) {
	file, err := os.OpenFile(h.Machine.Path(clockFile), os.O_WRONLY|os.O_CREATE, 0o600)
	harness.Must(t, err)
	defer file.Close()
	harness.Must(t, binary.Write(file, binary.LittleEndian, int64(shift/time.Second)))
}

// Its Jobs are suspended, so they need no image.
const clockCronJob = `
apiVersion: batch/v1
kind: CronJob
metadata: {name: tick}
spec:
  schedule: "@every 2s"
  jobTemplate: {spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}}
`

func TestLongSurvivalOfWrongAndJumpingClocks(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	f, mcnd := harness.NewFarm(t, 0), clockDaemon(t)
	boot := func(name string, shift time.Duration, flags ...string) *harness.Host {
		h := f.AddHost(t, name, lab.Size{})
		clockShift(t, h, shift)
		h.Daemon = h.Background(t, append([]string{mcnd}, flags...)...)
		h.AwaitReady(t)
		f.Hosts = append(f.Hosts, h)
		return h
	}
	founder := boot("h1", 10*year)
	c := founder.API(t)
	awaitJob := func(shift time.Duration) {
		poll.Eventually(t, "the CronJob to run", func() error {
			jobs, err := c.Clientset.BatchV1().Jobs("default").List(t.Context(), metav1.ListOptions{})
			for i := 0; err == nil && i < len(jobs.Items); i++ {
				if (time.Until(jobs.Items[i].CreationTimestamp.Time) - shift).Abs() < time.Hour {
					return nil
				}
			}
			return poll.Expect(false, "no Job is of this hour: %v", err)
		})
	}
	awaitSkewed := func(want string) {
		poll.Eventually(t, "the status to tell of the clocks", func() error {
			var got []string
			for _, note := range scalingReport(t, c).Notes {
				if note.Code == "ClockSkew" {
					got = append(got, note.Message)
				}
			}
			return poll.Expect((want == "" && len(got) == 0) || (len(got) == 1 && want != "" && strings.HasPrefix(got[0], want)), "the notes are %q, want %q", got, want)
		})
	}
	c.Apply(t, clockCronJob)
	awaitJob(10 * year)
	clockShift(t, founder, 0)
	awaitJob(0)
	c.Kubectl(t, "delete", "cronjob", "tick")
	if events := c.Kubectl(t, "get", "events", "-A"); !strings.Contains(events, "its clock jumped 3650 days back") {
		t.Errorf("the events are\n%s", events)
	}

	// It was switched off for longer than a certificate usually lasts.
	founder.PowerCut(t)
	harness.Must(t, founder.Machine.Boot())
	clockShift(t, founder, 30*year)
	founder.Daemon = founder.Background(t, mcnd)
	founder.AwaitReady(t)
	c.Kubectl(t, "create", "configmap", "decades-later")
	clockShift(t, founder, 0)

	late := boot("h2", -20*year-time.Hour, f.JoinFlags(t)...)
	boot("h3", 0, f.JoinFlags(t)...)
	awaitSkewed("h2: its clock is 7300 days behind the farm's")
	clockShift(t, late, 0)
	awaitSkewed("")

	// WireGuard takes the greetings of a machine whose clock went back for replays.
	tunnelAwaitReach(t, c, f.Hosts...)
	late.PowerCut(t)
	harness.Must(t, late.Machine.Boot())
	clockShift(t, late, -30*year)
	late.Daemon = late.Background(t, mcnd)
	late.AwaitReady(t)
	tunnelAwaitReach(t, c, late, founder)
	clockShift(t, late, 0)
	awaitSkewed("")

	farmAwaitVoters(t, c, 3)
	leader := farmLeader(t, f)
	clockShift(t, leader, year+time.Hour)
	awaitSkewed(leader.Name + ": its clock is 365 days ahead of the farm's")
	poll.Eventually(t, "the lead to move", func() error { return poll.Expect(farmLeader(t, f) != leader, "it has not") })
	for _, h := range slices.Backward(f.Hosts) {
		h.AwaitReady(t)
		h.API(t).Kubectl(t, "create", "configmap", h.Name)
	}
}
