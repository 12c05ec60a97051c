package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/image"
	"github.com/micro-cloud-node/mcn/test/poll"
)

const (
	diskSize     = 512 << 20
	diskEmptyDir = `volumes: [{name: e, emptyDir: {}}]`
	diskClaim    = `volumes: [{name: e, persistentVolumeClaim: {claimName: data}}]`
	diskMount    = `volumeMounts: [{name: e, mountPath: /e}]`
	// diskDiary writes all the time, and ends at the first write that fails.
	diskDiary = `while dd if=/dev/zero of=/e/next bs=64k count=1 2>/dev/null; do mv /e/next /e/last; sleep 0.05; done; exit 1`
)

// diskFarm is a farm of one on a small disk, with a neighbour that no test may disturb.
type diskFarm struct {
	volumesUser
	farm *harness.Farm
	host *harness.Host
}

func newDiskFarm(t *testing.T) diskFarm {
	farm := harness.NewFarm(t, 0)
	host := farm.GrowSized(t, 1, lab.Size{Disk: diskSize})[0]
	f := diskFarm{volumesUser{podsUser{host.API(t)}}, farm, host}
	f.ImportStock(t)
	f.run(t, "neighbour", fmt.Sprintf(`{%s, containers: [{name: main, %s, command: [%q]}]}`, diskEmptyDir, diskMount, diskDiary))
	f.awaitReady(t, "neighbour")
	return f
}

func (f diskFarm) checkNeighbour(t *testing.T) {
	t.Helper()
	f.Kubectl(t, "exec", "neighbour", "--", "test", "-s", "/e/last")
	if status := f.awaitReady(t, "neighbour").Status.ContainerStatuses[0]; status.RestartCount != 0 {
		t.Errorf("the neighbour was disturbed: %s", status.String())
	}
}

func (f diskFarm) free(t *testing.T) int64 {
	t.Helper()
	blocks, err := strconv.ParseInt(strings.TrimSpace(f.host.Run(t, "sh", "-c", "df --output=avail -k /var/lib | tail -1")), 10, 64)
	harness.Must(t, err)
	return blocks << 10
}

func (f diskFarm) awaitRoom(t *testing.T) {
	t.Helper()
	poll.Until(t, "the disk to be freed", func() bool { return f.free(t) > diskSize/2 })
}

func (f diskFarm) awaitPressure(t *testing.T, status corev1.ConditionStatus, message string) {
	t.Helper()
	poll.Eventually(t, fmt.Sprintf("DiskPressure to be %s with %q", status, message), func() error {
		node, err := f.Clientset.CoreV1().Nodes().Get(t.Context(), f.host.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeDiskPressure && c.Status == status && strings.Contains(c.Message, message) {
				return nil
			}
		}
		return fmt.Errorf("the conditions are %v", node.Status.Conditions)
	})
}

func (u podsUser) awaitEviction(t *testing.T, pod, message string) {
	t.Helper()
	status := u.await(t, pod, "finished", lookup.PodFinished).Status
	if status.Reason != "Evicted" || !strings.Contains(status.Message, message) {
		t.Fatalf("pod %s should be evicted with %q: %s", pod, message, status.String())
	}
	u.awaitEvent(t, pod, "Evicted", message)
}

func TestDiskHogInAnEmptyDirIsEvicted(t *testing.T) {
	t.Parallel()
	checkDiskHogs(t, diskHog{"empty-dir", `exec cat /dev/zero >/e/f`, "ephemeral-storage"})
}

func TestLongDiskHogsOfEveryKindAreEvicted(t *testing.T) {
	t.Parallel()
	checkDiskHogs(t,
		diskHog{"layer", `exec cat /dev/zero >/f`, "ephemeral-storage"},
		diskHog{"deleted-in-volume", `exec 3>/e/f; rm /e/f; exec cat /dev/zero >&3`, "ephemeral-storage"},
		diskHog{"deleted-in-layer", `exec 3>/f; rm /f; exec cat /dev/zero >&3`, "ephemeral-storage"},
		diskHog{"termination-log", `exec cat /dev/zero >/dev/termination-log`, "ephemeral-storage"},
		diskHog{"inodes", `i=0; while true >/e/$i; do i=$((i+1)); done`, "inodes"},
	)
}

// diskHog is a script that ends at the first write that fails, and the resource that it uses up.
type diskHog struct {
	name, script, resource string
}

func checkDiskHogs(t *testing.T, hogs ...diskHog) {
	f := newDiskFarm(t)
	for _, hog := range hogs {
		f.run(t, hog.name, fmt.Sprintf(`{restartPolicy: Never, %s, containers: [{name: main, %s, command: [%q]}]}`,
			diskEmptyDir, diskMount, "echo began; "+hog.script))
		f.awaitEviction(t, hog.name, "The node was low on resource: "+hog.resource)
		f.awaitRoom(t)
		if log := f.log(t, hog.name, corev1.PodLogOptions{}); log != "began\n" {
			t.Errorf("pod %s met a full disk, or its log is lost: %q", hog.name, log)
		}
	}
	f.run(t, "after", `{containers: [{name: main, command: [sleep, "3600"]}]}`)
	f.awaitReady(t, "after")
	f.checkNeighbour(t)
}

func TestDiskLimitsAreEnforced(t *testing.T) {
	t.Parallel()
	u := podsOnSharedFarm(t)
	pod := func(volume, limit, path, more string) string {
		return fmt.Sprintf(`{volumes: [{name: e, emptyDir: {%s}}], containers: [{name: main, %s, resources: {limits: {%s}},
  command: ["dd if=/dev/zero of=%s bs=1M count=3; echo written; sleep 3600"]}, %s]}`, volume, diskMount, limit, path, more)
	}
	const roomy = `{name: side, command: [sleep, "3600"], resources: {limits: {ephemeral-storage: 20Mi}}}`
	u.run(t, "within", pod("sizeLimit: 4Mi", "ephemeral-storage: 4Mi", "/e/f", ""))
	u.awaitLog(t, "within", "written")
	u.run(t, "volume", pod("sizeLimit: 2Mi", "", "/e/f", ""))
	u.run(t, "pod", pod("", "ephemeral-storage: 2Mi", "/e/f", ""))
	u.run(t, "container", pod("", "ephemeral-storage: 2Mi", "/f", roomy))
	u.run(t, "vast", pod("", "ephemeral-storage: 1Pi", "/f", ""))
	u.awaitEviction(t, "volume", `Usage of EmptyDir volume "e" exceeds the limit "2Mi". `)
	u.awaitEviction(t, "pod", `Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. `)
	u.awaitEviction(t, "container", `Container main exceeded its local ephemeral storage limit "2Mi". `)
	volumesUser{u}.awaitUnplaced(t, "vast", "insufficient ephemeral-storage")
	u.awaitReady(t, "within")
}

func TestDiskFilledByNoPodEvictsNone(t *testing.T) {
	t.Parallel()
	f := newDiskFarm(t)
	const filler = "/var/lib/filler"
	f.host.Run(t, "fallocate", "-l", fmt.Sprint(f.free(t)-diskSize/50), filler)
	f.awaitPressure(t, corev1.ConditionTrue, "files of no running pod, and the largest user is pod default/neighbour")
	f.run(t, "placed", `{containers: [{name: main, command: [sleep, "3600"]}]}`)
	f.run(t, "bound", `{nodeName: `+f.host.Name+`, containers: [{name: main, command: [sleep, "3600"]}]}`)
	f.awaitUnplaced(t, "placed", "disk-pressure")
	f.awaitWaiting(t, "bound", "DiskPressure", "")
	f.host.Run(t, "rm", filler)
	f.awaitPressure(t, corev1.ConditionFalse, "")
	f.awaitReady(t, "placed")
	f.awaitReady(t, "bound")
	f.checkNeighbour(t)
}

// fillClaim runs a StatefulSet that writes to a claim of 1Mi without end, unless it finds the file "calm" there.
func (f diskFarm) fillClaim(t *testing.T) {
	t.Helper()
	f.claim(t, "data", "")
	f.Apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: writer}, spec: {selector: {matchLabels: {app: writer}},
  template: {metadata: {labels: {app: writer}}, spec: {terminationGracePeriodSeconds: 1, %s, containers: [{name: main, image: %s, %s,
  command: [sh, -c, "echo run >>/e/runs; test -e /e/calm || cat /dev/zero >>/e/f; sleep 3600"]}]}}}}`, diskClaim, image.BusyboxName, diskMount))
	f.awaitWriterStopped(t)
	// On a busy machine the writer may get into the disk's reserve before it is stopped, and then no new pod is placed.
	// This much room ends the pressure, and is too little for the writer to go on.
	const room = diskSize / 6
	if lacking := room - f.free(t); lacking > 0 {
		f.host.Run(t, "truncate", fmt.Sprintf("--size=-%d", lacking), f.folderOf(t, f.volumeOf(t, "data"))+"/data/f")
	}
}

func (f diskFarm) awaitWriterStopped(t *testing.T) {
	t.Helper()
	f.awaitWaiting(t, "writer-0", "VolumeFull", `claim "data" is filling the disk`)
}

func (f diskFarm) calmWriter(t *testing.T) {
	t.Helper()
	f.run(t, "by-hand", fmt.Sprintf(`{restartPolicy: Never, %s, containers: [{name: main, %s,
  command: ["touch /e/calm; test -s /e/f && echo kept after $(wc -l </e/runs) run"]}]}`, diskClaim, diskMount))
	f.awaitLog(t, "by-hand", "kept after 1 run")
}

func TestLongDiskFilledByAClaimIsDrained(t *testing.T) {
	t.Parallel()
	f := newDiskFarm(t)
	f.fillClaim(t)
	f.calmWriter(t)
	size := f.host.Run(t, "stat", "-c", "%s", f.folderOf(t, f.volumeOf(t, "data"))+"/data/f")
	other := f.farm.GrowSized(t, 1, lab.Size{Disk: 4 * diskSize})[0]
	f.Kubectl(t, "drain", f.host.Name, "--force", "--delete-emptydir-data", "--grace-period=1")
	f.await(t, "writer-0", "ready on the other MCN", func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == other.Name && lookup.PodReady(pod)
	})
	if got := f.Kubectl(t, "exec", "writer-0", "--", "stat", "-c", "%s", "/e/f"); strings.TrimSpace(got) != strings.TrimSpace(size) {
		t.Errorf("the file had %s bytes, and has %s", size, got)
	}
	f.awaitRoom(t)
}

func TestDiskFilledByAClaimStopsItsWriter(t *testing.T) {
	t.Parallel()
	f := newDiskFarm(t)
	f.fillClaim(t)
	f.awaitEvent(t, "writer-0", "VolumeFull", "its data is kept")
	f.awaitEvent(t, "data", "VolumeFull", "its size allows 1Mi")
	f.awaitState(t, f.volumeOf(t, "data").Name, "Full")
	awaitNote(t, f.Client, "VolumeFull StatefulSet "+f.Namespace+"/writer", true)

	f.host.Restart(t)
	f.Kubectl(t, "delete", "pod", "writer-0")
	f.awaitWriterStopped(t)
	f.calmWriter(t)
	f.awaitWriterStopped(t)

	f.Kubectl(t, "patch", "pvc", "data", "-p", `{"spec": {"resources": {"requests": {"storage": "500Mi"}}}}`)
	f.awaitReady(t, "writer-0")
	awaitNote(t, f.Client, "VolumeFull StatefulSet "+f.Namespace+"/writer", false)
	f.awaitState(t, f.volumeOf(t, "data").Name, "Bound")
	f.checkNeighbour(t)
}

func TestDiskFilledByALogWhileTheDaemonIsDown(t *testing.T) {
	t.Parallel()
	f := newDiskFarm(t)
	f.run(t, "talker", fmt.Sprintf(`{%s, containers: [{name: main, %s,
  command: ["until test -e /e/go; do sleep 0.1; done; yes $(seq 200)"]}]}`, diskEmptyDir, diskMount))
	talker := f.awaitReady(t, "talker")
	f.host.Stop(t)
	f.host.Run(t, "touch", fmt.Sprintf("%s/pods/%s/volumes/e/go", api.DefaultDataDir, talker.UID))
	// ext4 may get back a few blocks after it has refused a write, and the runtime does not write again.
	poll.Until(t, "the disk to fill", func() bool { return f.free(t) < diskSize/64 })
	f.host.Start(t)
	f.host.AwaitReady(t)
	f.awaitRoom(t)
	f.run(t, "after", `{containers: [{name: main, command: [sleep, "3600"]}]}`)
	f.awaitReady(t, "after")
}
