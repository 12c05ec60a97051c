package weights

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/micro-cloud-node/mcn/mcn/api"
)

func defaults() *api.FarmSpec {
	spec := &api.FarmSpec{}
	spec.Default()
	return spec
}

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	obj := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestParse(t *testing.T) {
	for value, want := range map[string]int64{
		"1": 1, "250": 250, "1000000000": Max,
		"": 0, "0": 0, "-1": 0, "+1": 0, "1.5": 0, "1e3": 0, " 2": 0, "0x10": 0, "two": 0, "1000000001": 0, "99999999999999999999": 0,
	} {
		if got, err := Parse(value); got != want || (err == nil) != (want > 0) {
			t.Errorf("Parse(%q) = %d, %v; want %d", value, got, err, want)
		}
	}
}

func TestMeasure(t *testing.T) {
	for _, c := range []struct {
		name                string
		size                Size
		capacity, threshold int64
	}{
		{"memory is the limit", Size{1000, 2 << 30}, 26, 20},
		{"CPU is the limit", Size{1000, 64 << 30}, 180, 144},
		{"large", Size{16000, 104 << 30}, 1576, 1260},
		{"too little memory", Size{1000, 256 << 20}, 0, 0},
		{"too little CPU", Size{100, 2 << 30}, 0, 0},
	} {
		if g := Measure(defaults(), c.size); g.Capacity != c.capacity || g.Threshold != c.threshold {
			t.Errorf("%s: capacity %d and threshold %d, want %d and %d", c.name, g.Capacity, g.Threshold, c.capacity, c.threshold)
		}
	}
}

func TestWeightOnNode(t *testing.T) {
	node := parse[corev1.Node](t, "status: {capacity: {cpu: 1, memory: 2Gi}}")
	asks := func(requests string) string { return "resources: {requests: {" + requests + "}}" }
	for manifest, want := range map[string]int64{
		"spec: {containers: [{}, {}]}": 2,
		"{metadata: {annotations: {mcn.io/weight: '3'}}, spec: {containers: [{" + asks("memory: 1Gi") + "}]}}":                           3,
		"spec: {containers: [{" + asks("memory: 64Mi") + "}]}":                                                                           1,
		"spec: {containers: [{" + asks("memory: 65Mi") + "}]}":                                                                           2,
		"spec: {containers: [{" + asks("cpu: 1m") + "}]}":                                                                                1,
		"spec: {containers: [{" + asks("cpu: 450m, memory: 64Mi") + "}]}":                                                                13,
		"spec: {containers: [{" + asks("cpu: 451m") + "}]}":                                                                              14,
		"spec: {containers: [{" + asks("memory: 32Mi") + "}, {" + asks("memory: 32Mi") + "}]}":                                           1,
		"spec: {containers: [{" + asks("memory: 64Mi") + "}], initContainers: [{" + asks("memory: 256Mi") + "}]}":                        4,
		"spec: {containers: [{" + asks("memory: 64Mi") + "}], initContainers: [{restartPolicy: Always, " + asks("memory: 256Mi") + "}]}": 5,
		"spec: {containers: [{" + asks("cpu: 9E, memory: 9E") + "}]}":                                                                    1 << 29,
	} {
		if got := OnNode(defaults(), node, parse[corev1.Pod](t, manifest)); got != want {
			t.Errorf("%s weighs %d, want %d", manifest, got, want)
		}
	}
}
