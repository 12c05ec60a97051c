package kinds

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

func parse[T state.Object](t *testing.T, obj T, manifest string) T {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(manifest), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestNamesAreUnambiguous(t *testing.T) {
	taken := map[string]string{}
	for _, kind := range All() {
		for _, name := range append([]string{kind.Resource}, kind.ShortNames...) {
			if other := taken[name]; other != "" {
				t.Errorf("%s names both %s and %s", name, other, kind.GVK.Kind)
			}
			taken[name] = kind.GVK.Kind
		}
	}
}

func TestPodRow(t *testing.T) {
	const (
		spec    = "spec: {initContainers: [{name: setup}, {name: side, restartPolicy: Always}], containers: [{name: a}, {name: b}]}\n"
		through = `initContainerStatuses: [{name: setup, restartCount: 9, state: {terminated: {exitCode: 0}}}, {name: side, started: true, ready: true, state: {running: {}}}]`
		running = `{ready: true, state: {running: {}}}`
		done    = `{state: {terminated: {reason: Completed}}}`
	)
	now := time.Date(2030, 1, 1, 0, 5, 0, 0, time.UTC)
	for want, manifest := range map[string]string{
		"0/3 Pending 0":               `status: {phase: Pending}`,
		"0/3 SchedulingGated 0":       `status: {phase: Pending, conditions: [{type: PodScheduled, reason: SchedulingGated}]}`,
		"0/3 Init:0/2 0":              `status: {initContainerStatuses: [{name: setup, state: {running: {}}}]}`,
		"0/3 Init:CrashLoopBackOff 2": `status: {initContainerStatuses: [{name: setup, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}}]}`,
		"0/3 Init:ExitCode:3 0":       `status: {initContainerStatuses: [{name: setup, state: {terminated: {exitCode: 3}}}]}`,
		"3/3 Running 0":               `status: {phase: Running, ` + through + `, containerStatuses: [` + running + `,` + running + `]}`,
		"2/3 NotReady 0":              `status: {phase: Running, ` + through + `, containerStatuses: [` + done + `,` + running + `]}`,
		"0/3 Error 0":                 `status: {phase: Failed, containerStatuses: [` + done + `, {state: {terminated: {reason: Error, exitCode: 1}}}]}`,
		"0/3 DeadlineExceeded 0":      `status: {phase: Failed, reason: DeadlineExceeded}`,
		"0/3 Terminating 0":           "metadata: {deletionTimestamp: 2030-01-01T00:00:00Z}\nstatus: {phase: Running}",
		"0/3 Completed 0":             "metadata: {deletionTimestamp: 2030-01-01T00:00:00Z}\nstatus: {phase: Succeeded, containerStatuses: [" + done + "]}",
		"1/3 CrashLoopBackOff 4 (5m ago)": `status: {phase: Running, containerStatuses: [` + running +
			`, {restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {finishedAt: 2030-01-01T00:00:00Z}}}]}`,
	} {
		pod := parse(t, &corev1.Pod{}, spec+manifest)
		row := For(pod).Row(pod, now)
		if got := fmt.Sprintf("%v %v %v", row[1:4]...); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnAutoscalerLosesNothingThroughV1(t *testing.T) {
	stored := parse(t, &autoscalingv2.HorizontalPodAutoscaler{}, `
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, annotations: {note: kept}}
spec:
  maxReplicas: 5
  behavior: {scaleDown: {stabilizationWindowSeconds: 5}}
  metrics:
  - {type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 70}}}
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}`)
	version, want := For(stored).Versions[0], stored.DeepCopy()
	old := version.FromStored(stored).(*autoscalingv1.HorizontalPodAutoscaler)
	*old.Spec.TargetCPUUtilizationPercentage += 10
	if diff := cmp.Diff(want, stored); diff != "" {
		t.Errorf("the stored object changed:\n%s", diff)
	}
	*want.Spec.Metrics[1].Resource.Target.AverageUtilization = 60
	if diff := cmp.Diff(state.Object(want), version.ToStored(old)); diff != "" {
		t.Error(diff)
	}
}
