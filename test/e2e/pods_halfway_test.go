package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/test/harness"
)

// podsStrandShim starts a pod's shim as containerd does, but with nobody to read its log. That is how
// containerd leaves one whose create was cut short: it holds the pod's socket, and never answers on it.
const podsStrandShim = `mkdir /run/%[1]s; cd /run/%[1]s; mkfifo log
echo '{"annotations": {"io.containerd.runc.v2.group": "%[1]s"}}' >config.json
containerd-shim-runc-v2 -namespace mcn -address /run/mcn/containerd/containerd.sock -id %[1]s start </dev/null
pgrep -f '^[^ ]*containerd-shim.* -id %[1]s'`

func TestPodsGetPastAShimThatNeverAnswers(t *testing.T) {
	t.Parallel()
	u, farm := podsOnSharedFarm(t), harness.Shared(t)
	h := farm.Hosts[0]
	var uids []string
	for _, name := range []string{"started", "deleted"} {
		u.run(t, name, fmt.Sprintf(`{nodeName: %s, restartPolicy: Never, containers: [{name: main, command: ["true"], envFrom: [{configMapRef: {name: %s}}]}]}`, h.Name, name))
		u.awaitWaiting(t, name, "CreateContainerConfigError", "not found")
		uids = append(uids, string(u.await(t, name, "there", lookup.PodActive).UID))
		h.Run(t, "sh", "-ec", fmt.Sprintf(podsStrandShim, uids[len(uids)-1]))
	}
	u.Apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: started}}")
	u.delete(t, "deleted")
	u.await(t, "started", "its success", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
	podsAwaitOutput(t, h, fmt.Sprintf("pgrep -f '^[^ ]*containerd-shim.* -id (%s)'", strings.Join(uids, "|")), "")
}

// podsSlowRuntime stands before the OCI runtime. It waits before or after a verb for as long as a file of that name is there.
const podsSlowRuntime = `#!/bin/sh
for word; do case $word in create|start|delete) verb=$word;; esac; done
pause() { if [ -e /run/pauses/$1 ]; then touch /run/paused; while [ -e /run/pauses/$1 ]; do sleep 0.02; done; fi; }
pause before-$verb
/var/lib/real/$(basename $0) "$@" || exit
pause after-$verb
`

// mcnd is killed in the middle of each call that it makes of the runtime.
func TestLongPodsRunOnceWhereverTheDaemonDies(t *testing.T) {
	t.Parallel()
	farm := harness.NewFarm(t, 1)
	u, h := podsOnOwnFarm(t, farm), farm.Hosts[0]
	h.WriteFile(t, "/var/lib/slow", podsSlowRuntime, 0o755)
	h.Run(t, "sh", "-ec", `mkdir /var/lib/real /run/pauses
		for name in runc crun; do if path=$(command -v $name); then cp $path /var/lib/real; mount --bind /var/lib/slow $path; fi; done`)
	podsRunJobs(t, u, 0, 1, func() {})
	podsAwaitOutput(t, h, "ls /var/lib/mcn/pods; pgrep containerd-shim", "")
	inventory, jobs := strings.TrimSpace(h.Run(t, "sh", "-c", podsInventory)), 1

	const resume = "rm -f /run/pauses/*"
	for _, pause := range []string{"before-create", "after-create", "before-start", "after-start", "before-delete", "after-delete"} {
		for _, meanwhile := range [][2]string{
			{"the call ends", resume},
			{"the call goes on", "true"},
			{"the shim is killed", "kill -9 $(pgrep containerd-shim); " + resume},
		} {
			passed := t.Run(pause+", "+meanwhile[0], func(t *testing.T) {
				h.Run(t, "sh", "-ec", "rm -f /run/paused; touch /run/pauses/"+pause)
				podsRunJobs(t, u, jobs, 1, func() {
					podsAwaitOutput(t, h, "ls /run/paused", "/run/paused")
					h.Kill(t)
					h.Run(t, "sh", "-ec", meanwhile[1])
					h.Restart(t)
					h.AwaitReady(t)
					h.Run(t, "sh", "-ec", resume)
				})
				podsAwaitOutput(t, h, podsInventory, inventory)
				// Whether a container ran is lost with its shim, so its Job tries again.
				runs := strings.Count(h.ReadFile(t, "/var/lib/runs/log"), fmt.Sprintf("job-%d-", jobs))
				if runs != 1 && (runs != 2 || pause != "after-start" || !strings.HasPrefix(meanwhile[1], "kill")) {
					t.Errorf("the Job ran %d times", runs)
				}
			})
			if jobs++; !passed {
				return
			}
		}
	}
}
