package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/micro-cloud-node/mcn/farm/cloud"
	"github.com/micro-cloud-node/mcn/farm/scaling"
	"github.com/micro-cloud-node/mcn/farm/scaling/forecast"
	"github.com/micro-cloud-node/mcn/farm/scaling/signals"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/controllers"
	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/kinds/registry"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/storage/binding"
	"github.com/micro-cloud-node/mcn/storage/move"
)

// offerings have capacities of 26, 56 and 117 units, and thresholds of 20, 44 and 93.
var offerings = []cloud.Offering{
	{Type: "small", MilliCPU: 1000, MemoryBytes: 2 << 30, HourlyPrice: 1, Default: true},
	{Type: "medium", MilliCPU: 2000, MemoryBytes: 4 << 30, HourlyPrice: 2},
	{Type: "large", MilliCPU: 4000, MemoryBytes: 8 << 30, HourlyPrice: 4},
	{Type: "large-spot", MilliCPU: 4000, MemoryBytes: 8 << 30, HourlyPrice: 0.5},
	{Type: "gpu", MilliCPU: 2000, MemoryBytes: 4 << 30, HourlyPrice: 9, GPUs: 2, GPUType: "nvidia-t4"},
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// tester is what *testing.T, *testing.B and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// farm is a simulated farm. Every plan that it commits is checked against the invariants.
type farm struct {
	t        tester
	view     *state.View
	now      time.Time
	wake     time.Time
	source   rand.Source
	planning *state.Planning
	// held are the kinds of step that the world does not take for now.
	held map[forecast.Kind]bool
	// pick chooses which of the possible steps are taken together. It is nil for all of them.
	pick      func([]forecast.Step) []forecast.Step
	decisions []api.Decision
	// check, when set, is a further invariant of every commit.
	check func(before, after *state.View) error
	// doubleCheck has each rest confirmed by planners that remember nothing.
	doubleCheck bool
	operator    operator
	// catalogue is what the cloud offers, and bootTime how long its machines take to join.
	catalogue []cloud.Offering
	bootTime  time.Duration
	// bill is what the machines have cost so far.
	bill float64
}

func planners() []state.Planner {
	// Scaling draws on randomness of its own, so that machines' names do not depend on how much the workloads use.
	own := rand.New(rand.NewPCG(3, 4))
	all := slices.Concat([]state.Planner{signals.Planner()}, controllers.Planners(), binding.Planners(), scaling.Planners())
	scaler := &all[slices.IndexFunc(all, func(p state.Planner) bool { return p.Name == "scaling" })]
	plan := scaler.Plan
	scaler.Plan = func(d *state.Draft) {
		shared := d.Rand
		d.Rand = own
		plan(d)
		d.Rand = shared
	}
	return append(all, move.Planner(), events.Planner())
}

// newFarm has a cloud, a balancer, and no MCN. The cloud names its default type, so a plain NodeSet keeps to that.
func newFarm(t tester) *farm {
	f := &farm{
		t: t, view: state.NewView(kinds.Schema()), now: epoch, source: rand.NewPCG(1, 2),
		planning: state.NewPlanning(planners()...), held: map[forecast.Kind]bool{}, doubleCheck: true,
		catalogue: offerings,
	}
	f.change(func(d *state.Draft) {
		f.must(registry.Found(d, registry.Founding{ID: "farm", PodCIDR: "10.64.0.0/14", ServiceCIDR: "10.68.0.0/16"}))
	})
	f.setFarm("cloud: {name: sim, settings: {instanceType: small}}, balancer: {name: sim}")
	return f
}

func (f *farm) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("%v", err)
	}
}

// change commits what someone other than the planners does.
func (f *farm) change(write func(*state.Draft)) {
	f.t.Helper()
	d := f.view.Draft(f.now, f.source)
	write(d)
	if lookup.Farm(d) != nil && scaling.Undescribed(d) {
		scaling.Offered(d, lookup.Farm(d).Spec.Cloud.Name, f.catalogue, nil)
	}
	f.commit(d)
}

func (f *farm) commit(d *state.Draft) {
	f.t.Helper()
	if farm := lookup.Farm(d); len(farm.Status.Decisions) > 0 {
		farm = state.Edit(farm)
		f.decisions, farm.Status.Decisions = append(f.decisions, farm.Status.Decisions...), nil
		d.Put(farm, "the test has read the decisions")
	}
	var err error
	f.view, err = d.Result()
	f.must(err)
}

func (f *farm) json(manifest string) []byte {
	f.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(manifest))
	f.must(err)
	return data
}

func (f *farm) apply(manifest string) {
	f.t.Helper()
	f.change(func(d *state.Draft) {
		_, _, err := forecast.Apply(d, f.json(manifest))
		f.must(err)
	})
}

func (f *farm) setFarm(spec string) {
	f.apply(fmt.Sprintf("{apiVersion: mcn.io/v1, kind: Farm, metadata: {name: default}, spec: {%s}}", spec))
}

func (f *farm) setNodeSet(name, spec string) {
	f.apply(fmt.Sprintf("{apiVersion: v1, kind: NodeSet, metadata: {name: %s}, spec: {%s}}", name, spec))
}

// workload is the manifest of a Deployment, or of another kind with a template, whose pods have the label app=NAME.
type workload struct {
	kind, name       string
	replicas, weight int
	// spec, pod and container are further fields, in YAML's flow style.
	spec, pod, container string
	// annotations are further ones of its pods, in the same style.
	annotations string
}

func (w workload) manifest() string {
	metadata := fmt.Sprintf("labels: {app: %s}", w.name)
	if w.weight > 0 {
		metadata += fmt.Sprintf(", annotations: {%s: '%d', %s}", api.AnnotationWeight, w.weight, w.annotations)
	}
	pod := fmt.Sprintf("containers: [{name: app, image: 'app:1', %s}], %s", w.container, w.pod)
	version, own := "apps/v1", fmt.Sprintf("selector: {matchLabels: {app: %s}}", w.name)
	switch w.kind {
	case "Pod":
		return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, spec: {%s}}", w.name, metadata, pod)
	case "Job":
		version, own, pod = "batch/v1", fmt.Sprintf("parallelism: %d, completions: %[1]d",
			w.replicas), "restartPolicy: Never, "+pod
	case "Deployment", "StatefulSet":
		own += fmt.Sprintf(", replicas: %d", w.replicas)
	}
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s, template: {metadata: {%s}, spec: {%s}}, %s}}",
		version, w.kind, w.name, own, metadata, pod, w.spec)
}

// join adds an MCN by hand.
func (f *farm) join(name, instanceType string, labels map[string]string) {
	o := offerings[slices.IndexFunc(offerings, func(o cloud.Offering) bool { return o.Type == instanceType })]
	status := &api.NodeSetStatus{Offering: &api.Offering{MilliCPU: o.MilliCPU, MemoryBytes: o.MemoryBytes, Arch: "amd64"}}
	f.change(func(d *state.Draft) {
		forecast.Admit(d, scaling.ExpectedNode(name, &api.MachineSpec{NodeLabels: labels}, status), nil)
	})
}

func (f *farm) editNode(name string, edit func(*corev1.Node)) {
	f.change(func(d *state.Draft) {
		node := state.Edit(state.Get[*corev1.Node](d, "", name))
		edit(node)
		d.Put(node, "test")
	})
}

func (f *farm) setReady(name string, status corev1.ConditionStatus) {
	f.editNode(name, func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(f.now)},
		}
	})
}

func (f *farm) settle() *state.Draft {
	f.t.Helper()
	d := f.view.Draft(f.now, f.source)
	var err error
	f.wake, err = f.planning.Settle(d)
	f.must(err)
	return d
}

// plan runs the planners until they have nothing more to write.
func (f *farm) plan() {
	f.t.Helper()
	for range 100 {
		d := f.settle()
		if len(d.Actions()) == 0 {
			if f.doubleCheck {
				// Old Events go only when there is other news, so that an idle farm writes nothing.
				timely := slices.DeleteFunc(planners(), func(p state.Planner) bool { return p.Name == "events" })
				f.must(state.NewPlanning(timely...).Recheck(d))
			}
			return
		}
		before := f.view
		f.commit(d)
		f.must(checkPlan(before, f.view))
		f.must(f.operator.checkOperated(before, f.view))
		if f.check != nil {
			f.must(f.check(before, f.view))
		}
	}
	f.t.Fatalf("the planners never stop writing")
}

// step lets the world do something, and reports whether there was anything.
func (f *farm) step() bool {
	steps := slices.DeleteFunc(forecast.Steps(f.view), func(s forecast.Step) bool { return f.held[s.Kind] })
	if f.bootTime > 0 {
		steps = f.withSlowBoots(steps)
	}
	if len(steps) == 0 {
		// An operator is slower than the rest of the world.
		return f.operate()
	}
	if f.pick != nil {
		steps = f.pick(steps)
	}
	f.change(func(d *state.Draft) {
		for _, step := range steps {
			step.Take(d)
		}
	})
	return true
}

// withSlowBoots lets only the machines that have had their time join, and has the farm wake for the others.
func (f *farm) withSlowBoots(steps []forecast.Step) []forecast.Step {
	steps = slices.DeleteFunc(steps, func(s forecast.Step) bool { return s.Kind == forecast.Join })
	for _, m := range state.List[*api.Machine](f.view, "") {
		booted := m.CreationTimestamp.Add(f.bootTime)
		switch {
		case m.Status.Phase != api.MachineLaunching:
		case !booted.After(f.now):
			steps = append(steps, forecast.JoinStep(m, state.Get[*api.NodeSet](f.view, "", m.Spec.NodeSet)))
		case f.wake.IsZero() || booted.Before(f.wake):
			f.wake = booted
		}
	}
	return steps
}

// moveClock bills each machine at the catalogue's price, from its launch to its termination.
func (f *farm) moveClock(to time.Time) {
	f.bill += f.hourlyPrice() * to.Sub(f.now).Hours()
	f.now = to
}

func (f *farm) hourlyPrice() (sum float64) {
	for _, m := range state.List[*api.Machine](f.view, "") {
		if i := slices.IndexFunc(f.catalogue, func(o cloud.Offering) bool { return o.Type == m.Spec.InstanceType }); i >= 0 {
			sum += f.catalogue[i].HourlyPrice
		}
	}
	return sum
}

// run lets time pass. The world takes none to do what it is asked, but for bootTime.
func (f *farm) run(duration time.Duration) {
	f.t.Helper()
	end := f.now.Add(duration)
	for range 5000 {
		f.plan()
		switch {
		case f.step():
		case !f.wake.IsZero() && !f.wake.After(end):
			f.moveClock(f.wake)
		default:
			f.moveClock(end)
			return
		}
	}
	f.t.Fatalf("the farm never comes to rest; its last decisions: %v", f.decisions[max(len(f.decisions)-6, 0):])
}
