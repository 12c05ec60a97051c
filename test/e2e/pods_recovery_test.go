package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/image"
	"github.com/micro-cloud-node/mcn/test/poll"
)

const podsCtr = "CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1 ctr -a /run/mcn/containerd/containerd.sock -n mcn "

// podsQuietCtr keeps the ctr of containerd 2 from warning of cgroup v1 at every call.
const podsQuietCtr = "CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1"

// podsHideCrun is a script that leaves a host only runc, if it has both.
const podsHideCrun = `if command -v runc && command -v crun; then mount --bind /dev/null $(command -v crun); fi`

func podsOnOwnFarm(t *testing.T, farm *harness.Farm) podsUser {
	u := podsUser{farm.API(t).In(t, metav1.NamespaceDefault)}
	busybox, err := image.Busybox()
	harness.Must(t, err)
	u.Import(t, busybox)
	return u
}

func podsAwaitOutput(t *testing.T, h *harness.Host, script, want string) {
	t.Helper()
	poll.Eventually(t, script, func() error {
		got, err := h.Try("env", podsQuietCtr, "sh", "-c", script)
		return poll.Expect(strings.TrimSpace(got) == want, "it printed\n%s\nand not\n%s\n%v", got, want, err)
	})
}

func TestPodsOutliveTheDaemonAndContainerd(t *testing.T) {
	t.Parallel()
	farm := harness.NewFarm(t, 0)
	h := farm.AddHost(t, "h1", lab.Size{})
	h.WriteFile(t, "/etc/mcn/config.yaml", "pods: {maxLogSize: 1Mi, maxProcesses: 40}", 0o644)
	// The packages bring runc, and containerd treats its stopped containers otherwise than crun's.
	h.Run(t, "sh", "-c", podsHideCrun)
	h.Start(t)
	h.AwaitReady(t)
	farm.Hosts = append(farm.Hosts, h)
	u := podsOnOwnFarm(t, farm)
	const signals = `
volumes: [{name: v, hostPath: {path: /var/lib/signals}}]
containers:
- name: main
  volumeMounts: [{name: v, mountPath: /v}]
`
	u.run(t, "talker", signals+`  readinessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 10}
  command: ["trap 'exit 0' TERM; until [ -e /v/go ]; do usleep 50000; done; seq 100000; touch /v/said; sleep 1000 & wait"]`)
	u.run(t, "leaver", "restartPolicy: Never"+signals+`  command: ["until [ -e /v/go ]; do usleep 50000; done; touch /v/left; exit 7"]`)
	u.run(t, "flood", `{restartPolicy: Never, containers: [{name: main, command: [seq, "1000000"]}]}`)
	u.run(t, "forker", `{restartPolicy: Never, containers: [{name: main, command: ["for i in $(seq 60); do sleep 1000 & done"]}]}`)
	before := u.awaitReady(t, "talker")
	u.awaitReady(t, "leaver")
	u.awaitLog(t, "forker", "can't fork")
	u.await(t, "flood", "finished", lookup.PodFinished)
	if log := u.log(t, "flood", corev1.PodLogOptions{}); len(log) < 1<<19 || len(log) > 3<<19 || !podsCountsUpTo(log, 1000000) {
		t.Errorf("of a log limited to 1 MiB, %d bytes are kept, from %.20q", len(log), log)
	}

	// The talker writes far more than a pipe holds while there is no daemon.
	h.Kill(t)
	h.Run(t, "touch", "/var/lib/signals/go")
	podsAwaitOutput(t, h, "ls /var/lib/signals | xargs", "go left said")
	// Only its shim now knows how the leaver ended, as when an upgrade replaces containerd.
	podsAwaitOutput(t, h, podsCtr+"tasks ls | grep -c STOPPED", "1")
	h.Run(t, "sh", "-c", "kill -9 $(cat /run/mcn/containerd/containerd.pid)")
	h.Restart(t)
	u.awaitContainer(t, "leaver", "its exit code", func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.ExitCode == 7
	})
	u.awaitLog(t, "talker", "\n100000\n")
	if log := u.log(t, "talker", corev1.PodLogOptions{}); !strings.HasPrefix(log, "1\n") || !podsCountsUpTo(log, 100000) {
		t.Errorf("lines were lost: the log has %d", strings.Count(log, "\n"))
	}
	checkSecret := u.runWithSecret(t, h)
	h.Stop(t)
	h.Restart(t)
	h.AwaitReady(t)
	h.Run(t, "sh", "-c", "kill -9 $(cat /run/mcn/containerd/containerd.pid)")
	u.see(t, []podsSight{{"after", "\ncontainers: [{name: main, command: [echo, fine]}]", "fine"}})
	u.Kubectl(t, "exec", "talker", "--", "true")
	checkSecret()
	podsCheckShimsSpareTmp(t, h)
	if after := u.awaitReady(t, "talker"); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("the pod was written: from\n%s\nto\n%s", before.Status.String(), after.Status.String())
	}

	h.Run(t, "sh", "-c", "kill -9 $(pgrep -f '^[^ ]*containerd-shim')")
	u.awaitContainer(t, "talker", "restarted after its shim died", func(s corev1.ContainerStatus) bool { return s.Ready && s.RestartCount == 1 })
}

// podsCountsUpTo reports whether a log is whole lines of consecutive numbers, up to the last.
func podsCountsUpTo(log string, last int) bool {
	lines := strings.Split(strings.TrimSuffix(log, "\n"), "\n")
	for i, line := range lines {
		if line != strconv.Itoa(last-len(lines)+1+i) {
			return false
		}
	}
	return true
}

// This machine has none of what the others have: containerd runs already, on a folder that cannot hold an overlay, and there is no crun.
func TestPodsRunOnTheSystemsContainerdWithinItsMemory(t *testing.T) {
	t.Parallel()
	farm := harness.NewFarm(t, 0)
	h := farm.AddHost(t, "h1", lab.Size{Memory: 512 << 20})
	h.Run(t, "sh", "-ec", `cd /var/lib; mkdir -p containerd l u w; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay containerd
		`+podsHideCrun)
	h.WriteFile(t, "/etc/containerd/config.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']", 0o644)
	h.Background(t, "containerd")
	podsAwaitOutput(t, h, "ctr version >/dev/null && echo up", "up")
	h.Start(t)
	h.AwaitReady(t)
	farm.Hosts = append(farm.Hosts, h)
	u := podsOnOwnFarm(t, farm)
	u.run(t, "calm", `{shareProcessNamespace: true, terminationGracePeriodSeconds: 1,
      containers: [{name: main, tty: true, stdin: true, command: ["echo hello; sleep 1000"]}]}`)
	calm := u.awaitReady(t, "calm")
	u.awaitLog(t, "calm", "hello")
	podsAwaitOutput(t, h, "ctr -n mcn containers info "+strings.TrimPrefix(calm.Status.ContainerStatuses[0].ContainerID, "containerd://")+" | jq -r .Snapshotter", "native")
	podsAwaitOutput(t, h, fmt.Sprintf("cd /sys/fs/cgroup; grep -sx 1 mcn/%s/cpu.weight >/dev/null || grep -x 26 cpu/mcn/%[1]s/cpu.shares >/dev/null && echo weighed", calm.UID), "weighed")

	u.run(t, "greedy", `{restartPolicy: Never, containers: [{name: main, command: [dd, if=/dev/zero, of=/dev/null, bs=1000M, count=1]}]}`)
	u.awaitContainer(t, "greedy", "killed", func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.Reason == "OOMKilled"
	})
	u.Kubectl(t, "exec", "calm", "--", "true")
	u.delete(t, "calm")
	podsAwaitOutput(t, h, "ctr -n mcn containers ls -q; pgrep containerd-shim", "")

	checkSecret := u.runWithSecret(t, h)
	checkSecret()
	podsCheckShimsSpareTmp(t, h)
}

// podsCheckShimsSpareTmp matters because a shim describes each exec, variables included, in a temporary file.
func podsCheckShimsSpareTmp(t *testing.T, h *harness.Host) {
	t.Helper()
	const each = "for shim in $(pgrep containerd-shim); do grep -z ^XDG_RUNTIME_DIR= /proc/$shim/environ | xargs -0; done"
	podsAwaitOutput(t, h, each+" | sort -u", "XDG_RUNTIME_DIR=/run/mcn/containerd/tmp")
}

func TestPodsReturnAfterARebootWithNoLeader(t *testing.T) {
	t.Parallel()
	farm := harness.NewFarm(t, 2)
	u, h := podsOnOwnFarm(t, farm), farm.Hosts[1]
	const spec = `{nodeName: h2, volumes: [{name: v, hostPath: {path: /var/lib/runs}}],
      initContainers: [{name: init, image: "localhost/busybox:1", command: [sh, -c, "echo $HOSTNAME >>/v/log"], volumeMounts: [{name: v, mountPath: /v}]}],
      containers: [{name: main, image: "localhost/busybox:1"}]}`
	u.run(t, "plain", spec)
	u.Apply(t, `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: `+spec)
	u.Apply(t, "{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, ports: [{port: 80}]}}")
	service := u.Kubectl(t, "get", "service/db", "-o", "jsonpath={.spec.clusterIP}")
	plain, db := u.awaitReady(t, "plain"), u.awaitReady(t, "db-0")
	podsUser{h.API(t).In(t, u.Namespace)}.awaitReady(t, "db-0")

	farm.Partition(t, h)
	h.Reboot(t)
	podsAwaitOutput(t, h, podsCtr+"containers ls -q 'labels.\"io.kubernetes.container.name\"==main' | grep -vc "+strings.TrimPrefix(plain.Status.ContainerStatuses[0].ContainerID, "containerd://"), "1")
	podsAwaitOutput(t, h, "sort /var/lib/runs/log | xargs", "db-0 plain plain")
	h.Run(t, "busybox", "ping", "-c1", "-W10", plain.Status.PodIP)
	podsAwaitOutput(t, h, "kubectl --kubeconfig /var/lib/mcn/kubeconfig get pod db-0 --no-headers 2>/dev/null | awk '{print $2, $3}'", "0/1 Init:WaitingForLeader")
	for _, address := range []string{service, db.Status.PodIP} {
		podsAwaitOutput(t, h, "busybox nc -w 2 "+address+" 80 2>&1 | grep -o refused", "refused")
	}

	// The operator gives the stateful pod up while its MCN is cut off.
	u.Kubectl(t, "scale", "statefulset/db", "--replicas=0")
	harness.Must(t, u.pods().Delete(t.Context(), "db-0", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	farm.Partition(t)
	u.awaitContainer(t, "plain", "one restart", func(s corev1.ContainerStatus) bool { return s.Ready && s.RestartCount == 1 })
	u.awaitReady(t, "plain")
	podsAwaitOutput(t, h, "ls /var/lib/mcn/pods | grep -c "+string(db.UID), "0")
	podsAwaitOutput(t, h, "sort /var/lib/runs/log | xargs", "db-0 plain plain")
}

// podsInventory prints everything on a host that a pod can hold.
const podsInventory = `ip -o link | cut -d: -f2; cut -d' ' -f2 /proc/mounts; pgrep -l containerd-shim; pgrep -l run
find /sys/fs/cgroup/ -path '*/mcn/*' -type d; find /var/lib/mcn/pods /run/mcn/pods /run/mcn/netns /run/mcn/containerd/pods /run/containerd/s -mindepth 1 2>/dev/null
find /run/mcn/containerd/oci /run/mcn/containerd/state /var/lib/mcn/containerd/io.containerd.runtime.v2.task -mindepth 2 -path '*/mcn/*/mcn/*' 2>/dev/null
` + podsCtr + `containers ls -q; ` + podsCtr + `snapshots ls`

// Set MCN_TEST_JOBS for a longer run.
func TestPodsOfShortJobsLeakNothing(t *testing.T) {
	t.Parallel()
	total, err := strconv.Atoi(cmp.Or(os.Getenv("MCN_TEST_JOBS"), "24"))
	harness.Must(t, err)
	podsOfShortJobsLeakNothing(t, total)
}

func podsOfShortJobsLeakNothing(t *testing.T, total int) {
	const wave = 8
	farm := harness.NewFarm(t, 1)
	u, h := podsOnOwnFarm(t, farm), farm.Hosts[0]
	t.Cleanup(func() {
		if t.Failed() {
			pods, _ := u.Try("", "kubectl", "describe", "pods")
			processes, _ := h.Try("ps", "-ef")
			t.Log(pods, processes)
		}
	})
	podsRunJobs(t, u, 0, 1, func() {})
	podsAwaitOutput(t, h, "ls /var/lib/mcn/pods; pgrep containerd-shim", "")
	inventory, idle := strings.TrimSpace(h.Run(t, "env", podsQuietCtr, "sh", "-c", podsInventory)), podsDaemonMegabytes(t, h)

	// The last quarter of the Jobs meet one daemon, whose memory then shows what it has kept of them.
	for first := 1; first <= total; first += wave {
		podsRunJobs(t, u, first, min(wave, total+1-first), func() {
			for kills := 0; kills < 2 && first <= total*3/4; kills++ {
				time.Sleep(rand.N(400 * time.Millisecond))
				h.Kill(t)
				h.Restart(t)
				h.AwaitReady(t)
			}
		})
	}
	podsAwaitOutput(t, h, podsInventory, inventory)
	if runs := strings.Fields(h.ReadFile(t, "/var/lib/runs/log")); len(runs) != total+1 {
		t.Errorf("%d Jobs made %d runs", total+1, len(runs))
	}
	poll.Eventually(t, "the daemon's memory to return to its idle level", func() error {
		now := podsDaemonMegabytes(t, h)
		return poll.Expect(now <= idle+8, "it has %d MB, and had %d", now, idle)
	})
	t.Logf("mcnd's own memory: %d MB before, %d MB after %d Jobs", idle, podsDaemonMegabytes(t, h), total)
}

func podsDaemonMegabytes(t *testing.T, h *harness.Host) int {
	kilobytes, err := strconv.Atoi(strings.TrimSpace(h.Run(t, "sh", "-c", "awk '/^RssAnon/{print $2}' /proc/$(pgrep -x mcnd)/status")))
	harness.Must(t, err)
	return kilobytes >> 10
}

// podsRunJobs creates Jobs, lets the caller disturb them, and deletes each once it has succeeded.
func podsRunJobs(t *testing.T, u podsUser, first, count int, disturb func()) {
	jobs := u.Clientset.BatchV1().Jobs(u.Namespace)
	spec := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Volumes: []corev1.Volume{
			{Name: "runs", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/runs"}}},
			{Name: "memory", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
		},
		Containers: []corev1.Container{{
			Name: "main", Image: image.BusyboxName, Command: []string{"sh", "-c", "echo $HOSTNAME >>/runs/log"},
			VolumeMounts: []corev1.VolumeMount{{Name: "runs", MountPath: "/runs"}, {Name: "memory", MountPath: "/part", SubPath: "part"}},
		}},
	}
	for i := range count {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("job-", first+i)}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: spec}}}
		poll.Eventually(t, "creating "+job.Name, func() error {
			if _, err := jobs.Create(t.Context(), job, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		})
	}
	disturb()
	for i := range count {
		name := fmt.Sprint("job-", first+i)
		poll.Eventually(t, "the success of "+name, func() error {
			job, err := jobs.Get(t.Context(), name, metav1.GetOptions{})
			return poll.Expect(err == nil && job.Status.Succeeded == 1, "%v, %v", job, err)
		})
		harness.Must(t, jobs.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	}
}
