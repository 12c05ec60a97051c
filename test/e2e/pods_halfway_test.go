package e2e

import (
	"fmt"
	"strings"
	"testing"

	bootstrap "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/test/harness"
)

// podsStrandShim starts a pod's shim as containerd does, but with nobody to read its log. That is how
// containerd leaves one whose create was cut short: it holds the pod's socket, and never answers on it.
func podsStrandShim(t *testing.T, h *harness.Host, uid string) {
	const address = "/run/mcn/containerd/containerd.sock"
	// Newer shims want their arguments on standard input too, and older ones refuse that.
	arguments, err := proto.Marshal(&bootstrap.BootstrapParams{InstanceID: uid, Namespace: "mcn", ContainerdGrpcAddress: address})
	harness.Must(t, err)
	h.WriteFile(t, "/run/"+uid+"/arguments", string(arguments), 0o600)
	h.Run(t, "sh", "-ec", fmt.Sprintf(`cd /run/%[1]s; mkfifo log
		echo '{"annotations": {"io.containerd.runc.v2.group": "%[1]s"}}' >config.json
		start() { mcnd-containerd-shim -namespace mcn -address %[2]s -id %[1]s start; }
		start </dev/null || start <arguments
		pgrep -f '^[^ ]*containerd-shim.* -id %[1]s'`, uid, address))
}

func TestPodsGetPastAShimThatNeverAnswers(t *testing.T) {
	t.Parallel()
	u, farm := podsOnSharedFarm(t), harness.Shared(t)
	h := farm.Hosts[0]
	var uids []string
	for _, name := range []string{"started", "deleted"} {
		u.run(t, name, fmt.Sprintf(`{nodeName: %s, restartPolicy: Never, containers: [{name: main, command: ["true"], envFrom: [{configMapRef: {name: %s}}]}]}`, h.Name, name))
		u.awaitWaiting(t, name, "CreateContainerConfigError", "not found")
		uids = append(uids, string(u.await(t, name, "there", lookup.PodActive).UID))
		podsStrandShim(t, h, uids[len(uids)-1])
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
		for _, c := range []struct {
			name, whileDown, afterwards string
			losesShim                   bool
		}{
			{"the call ends", resume, "true", false},
			{"the call goes on", "true", resume, false},
			{"the shim is killed", "pgrep containerd-shim | xargs -r kill -9 || true; " + resume, "true", true},
			{"the shim hangs", "kill -STOP $(pgrep containerd-shim); " + resume, "true", true},
		} {
			passed := t.Run(pause+", "+c.name, func(t *testing.T) {
				h.Run(t, "sh", "-ec", "rm -f /run/paused; touch /run/pauses/"+pause)
				podsRunJobs(t, u, jobs, 1, func() {
					podsAwaitOutput(t, h, "ls /run/paused", "/run/paused")
					h.Kill(t)
					h.Run(t, "sh", "-ec", c.whileDown)
					h.Restart(t)
					h.AwaitReady(t)
					h.Run(t, "sh", "-ec", c.afterwards)
				})
				podsAwaitOutput(t, h, podsInventory, inventory)
				// Whether a container ran is lost with its shim, so its Job tries again.
				runs := strings.Count(h.ReadFile(t, "/var/lib/runs/log"), fmt.Sprintf("job-%d-", jobs))
				if runs != 1 && (runs != 2 || !strings.HasSuffix(pause, "start") || !c.losesShim) {
					t.Errorf("the Job ran %d times", runs)
				}
			})
			jobs++
			if !passed {
				return
			}
		}
	}
}
