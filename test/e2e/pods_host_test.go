package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/farm/localcloud/lab"
	"github.com/micro-cloud-node/mcn/test/harness"
	"github.com/micro-cloud-node/mcn/test/image"
)

// podsReadOnlyTmp changes only the test host's own mount namespace.
const podsReadOnlyTmp = "mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp; ! test -w /tmp"

func podsStartUnderUmask(t *testing.T, farm *harness.Farm, h *harness.Host, umask string) podsUser {
	h.Daemon = h.Background(t, "sh", "-c", "umask "+umask+"; exec mcnd")
	h.AwaitReady(t)
	farm.Hosts = append(farm.Hosts, h)
	return podsOnOwnFarm(t, farm)
}

func (u podsUser) checkExec(t *testing.T, pod string) {
	t.Helper()
	for _, flags := range []string{"-i", "-it"} {
		// script gives kubectl the terminal that -t needs.
		command := fmt.Sprintf("kubectl exec %s %s -- echo fine", flags, pod)
		if got, err := u.Try("", "script", "-qec", command, "/dev/null"); err != nil || !strings.Contains(got, "fine") {
			t.Errorf("%s printed %q: %v", command, got, err)
		}
	}
}

func TestPodsFeelNeitherTheDaemonsUmaskNorTheHostsTmp(t *testing.T) {
	t.Parallel()
	for _, umask := range []string{"077", "000"} {
		t.Run(umask, func(t *testing.T) {
			farm := harness.NewFarm(t, 0)
			h := farm.AddHost(t, "h1", lab.Size{})
			u := podsStartUnderUmask(t, farm, h, umask)
			u.run(t, "user", `
securityContext: {runAsUser: 1234}
shareProcessNamespace: true
volumes: [{name: host, hostPath: {path: /var/lib/made/here, type: DirectoryOrCreate}}]
containers:
- name: main
  env: [{name: PASSWORD, value: not-for-the-hosts-users}]
  volumeMounts: [{name: host, mountPath: /made/for/it}]
  command: ["echo $(umask; stat -c %a / /made /made/for/it /etc/hosts | grep -o ...$); exec sleep 1000"]`)
			u.awaitLog(t, "user", "0022 755 755 755 644\n")
			// It lists the files that the host's other users can reach, and either read or write.
			podsAwaitOutput(t, h, `find /var/lib/mcn /run/mcn ! -type l \( -type d ! -perm -o=x -prune -o -perm -o=w -print -o -type f -perm -o=r -print \) |
				grep -v -e ^/run/mcn/netns/ -e ^/run/mcn/containerd/state/`, "")
			h.Run(t, "sh", "-ec", podsReadOnlyTmp)
			u.checkExec(t, "user")
		})
	}
}

func TestPodsTakeExecOnTheSystemsContainerdWithAReadOnlyTmp(t *testing.T) {
	t.Parallel()
	farm := harness.NewFarm(t, 0)
	h := farm.AddHost(t, "h1", lab.Size{})
	h.Run(t, "sh", "-ec", podsReadOnlyTmp)
	h.WriteFile(t, "/etc/containerd/config.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']", 0o644)
	h.Background(t, "containerd")
	podsAwaitOutput(t, h, "ctr version >/dev/null && echo up", "up")
	u := podsStartUnderUmask(t, farm, h, "022")
	u.run(t, "p", `{terminationGracePeriodSeconds: 1, containers: [{name: main, tty: true, command: ["exec sleep 1000"]}]}`)
	u.awaitReady(t, "p")
	u.checkExec(t, "p")
	u.delete(t, "p")
	podsAwaitOutput(t, h, "ctr -n mcn containers ls -q; pgrep containerd-shim", "")
}

func TestPodsLeaveCommandsInTheBackground(t *testing.T) {
	t.Parallel()
	u := podsOnSharedFarm(t)
	u.run(t, "p", `
terminationGracePeriodSeconds: 600
containers:
- name: main
  command: ["trap 'exit 0' TERM; sleep 1000 & wait"]
  readinessProbe: {exec: {command: [sh, -c, "sleep 1000 &"]}, timeoutSeconds: 10}
  lifecycle:
    postStart: {exec: {command: [sh, -c, "(until [ -e /tmp/go ]; do usleep 50000; done; seq 30000 && echo alive >/proc/1/fd/1) &"]}}
    preStop: {exec: {command: [sh, -c, "sleep 1000 &"]}}`)
	u.awaitReady(t, "p")
	// The reader starts late, so that the command exits with its output still on the way.
	output, err := u.Try("", "sh", "-c", `kubectl exec p -- sh -c 'sleep 1000 & seq 200000' | { sleep 2; cat; }`)
	if err != nil || !strings.HasPrefix(output, "1\n") || !podsCountsUpTo(output, 200000) {
		t.Errorf("got %d lines of 200000: %v", strings.Count(output, "\n"), err)
	}
	if _, err := u.Try("", "kubectl", "exec", "p", "--", "sh", "-c", "yes >&1 & exit 7"); err == nil || !strings.Contains(err.Error(), "exit status 7") {
		t.Errorf("a command that left a writer behind gave %.200v", err)
	}
	u.Kubectl(t, "exec", "p", "--", "touch", "/tmp/go")
	u.awaitLog(t, "p", "alive")
	u.delete(t, "p")
	u.awaitGone(t, "p")
}

// A shim is slow to remove a killed command whose child still holds its output.
func TestPodsAreProbedAgainWhileATimedOutCommandIsRemoved(t *testing.T) {
	t.Parallel()
	u, h := podsOnSharedFarm(t), harness.Shared(t).Hosts[0]
	u.run(t, "p", `
nodeName: `+h.Name+`
terminationGracePeriodSeconds: 1
containers:
- name: main
  readinessProbe: {exec: {command: [sh, -c, "sleep 1000; true"]}, periodSeconds: 1, timeoutSeconds: 1}`)
	pod := u.await(t, "p", "running", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	// Each command has a pipe until it is removed.
	pipes := fmt.Sprintf("find /run/mcn/containerd/pods/%s -type p -name '*-stdout' | wc -l", pod.UID)
	podsAwaitOutput(t, h, "[ $("+pipes+") -gt 1 ] && echo several", "several")
	u.delete(t, "p")
	u.awaitGone(t, "p")
}

func TestPodsHaveAnImagesVolumesAsFoldersOfTheHost(t *testing.T) {
	t.Parallel()
	u, h := podsOnSharedFarm(t), harness.Shared(t).Hosts[0]
	declaring, err := image.Busybox()
	harness.Must(t, err)
	declaring.Name = "localhost/declares-a-store:1"
	declaring.Files["/store/seed"] = image.File{Mode: 0o640, Content: []byte("seed\n")}
	declaring.Config.Volumes = map[string]struct{}{"/store": {}, "/tmp": {}, "/given/below": {}}
	u.Import(t, declaring)
	u.run(t, "p", `
nodeName: `+h.Name+`
restartPolicy: Never
volumes: [{name: given, emptyDir: {}}]
containers:
- name: main
  image: localhost/declares-a-store:1
  volumeMounts: [{name: given, mountPath: /given}]
  command: ["echo $(cat /store/seed; stat -c %a /store/seed /tmp; ls /given | wc -l); touch /store/written; until [ -e /tmp/end ]; do usleep 50000; done"]`)
	u.awaitLog(t, "p", "seed 640 1777 0\n")
	list := fmt.Sprintf("find /var/lib/mcn/pods/%s -path '*/image-volumes/*' -type f -printf '%%f\n' | sort | xargs", u.awaitReady(t, "p").UID)
	podsAwaitOutput(t, h, list, "seed written")
	_, _ = u.Try("", "kubectl", "exec", "p", "--", "touch", "/tmp/end") // the container's end may kill the command
	podsAwaitOutput(t, h, list, "")
}

const podsStubborn = `{terminationGracePeriodSeconds: 1, containers: [{name: main, command: ["exec sleep 1000"]}]}`

// podsShimOf is a command that prints the process ID of a pod's shim.
func podsShimOf(pod *corev1.Pod) string {
	return "pgrep -f '^[^ ]*containerd-shim.* -id " + strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://") + "'"
}

func TestPodsGetPastAStoppedShim(t *testing.T) {
	t.Parallel()
	u, farm := podsOnSharedFarm(t), harness.Shared(t)
	for _, name := range []string{"deleted", "crashed"} {
		u.run(t, name, podsStubborn)
	}
	deleted, crashed := u.awaitReady(t, "deleted"), u.awaitReady(t, "crashed")
	farm.Host(t, deleted.Spec.NodeName).Run(t, "sh", "-ec", "kill -STOP $("+podsShimOf(deleted)+")")
	farm.Host(t, crashed.Spec.NodeName).Run(t, "sh", "-ec", "shim=$("+podsShimOf(crashed)+"); kill -STOP $shim; kill -9 $(pgrep -P $shim)")
	u.delete(t, "deleted")
	u.awaitGone(t, "deleted")
	u.awaitContainer(t, "crashed", "restarted", func(s corev1.ContainerStatus) bool { return s.Ready && s.RestartCount == 1 })
	u.awaitEvent(t, "crashed", "ShimResumed", "stopped by a signal")
}

// podsStuckRuntime stands before the OCI runtime, and never returns from the next call to signal a container.
const podsStuckRuntime = `#!/bin/sh
for word; do if [ $word = kill ] && rm /run/stick 2>/dev/null; then exec sleep 600; fi; done
exec /var/lib/real/$(basename $0) "$@"
`

func TestLongPodsGetPastAShimThatIsStuck(t *testing.T) {
	t.Parallel()
	farm := harness.NewFarm(t, 1)
	u, h := podsOnOwnFarm(t, farm), farm.Hosts[0]
	h.WriteFile(t, "/var/lib/stuck", podsStuckRuntime, 0o755)
	h.Run(t, "sh", "-ec", `mkdir /var/lib/real; touch /run/stick
		for name in runc crun; do if path=$(command -v $name); then cp $path /var/lib/real; mount --bind /var/lib/stuck $path; fi; done`)
	// Each run holds a port of the host for as long as it lives, and notes whether it found it taken.
	u.Apply(t, `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: v, hostPath: {path: /var/lib/runs}}]
      containers:
      - name: main
        image: localhost/busybox:1
        volumeMounts: [{name: v, mountPath: /v}]
        command: [sh, -c, "if nc 127.0.0.1 7000 </dev/null; then echo twice; else echo alone; fi >>/v/log; exec httpd -f -p 7000"]
      hostNetwork: true`)
	u.run(t, "other", podsStubborn)
	first := u.awaitReady(t, "db-0")
	u.awaitReady(t, "other")
	u.delete(t, "db-0")
	podsAwaitOutput(t, h, "ls /run | grep -c '^stick$'", "0")
	u.see(t, []podsSight{{"meanwhile", "\ncontainers: [{name: main, command: [echo, fine]}]", "fine"}})
	u.Kubectl(t, "exec", "other", "--", "true")
	u.awaitEvent(t, "db-0", "ShimKilled", "did not answer")
	u.await(t, "db-0", "replaced", func(pod *corev1.Pod) bool { return pod.UID != first.UID })
	podsAwaitOutput(t, h, "xargs </var/lib/runs/log", "alone alone")
	if other := u.awaitReady(t, "other"); other.Status.ContainerStatuses[0].RestartCount != 0 {
		t.Errorf("the other pod was restarted: %s", other.Status.String())
	}
}
