package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/micro-cloud-node/mcn/mcn/journal"
	"github.com/micro-cloud-node/mcn/mcn/limits"
)

var podKind = corev1.SchemeGroupVersion.WithKind("Pod")

func asProtobuf(pod *corev1.Pod) []byte {
	raw, _ := pod.Marshal()
	envelope, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Raw: raw}).Marshal()
	return append([]byte("k8s\x00"), envelope...)
}

func TestErrorsOfTheLedgerBecomeStatuses(t *testing.T) {
	for err, want := range map[error]int32{
		journal.ErrNoLeader: 503, journal.ErrUnknownOutcome: 504, journal.ErrConflict: 409, context.DeadlineExceeded: 504, errors.New("disk"): 500,
	} {
		if got := StatusOf(fmt.Errorf("write: %w", err)); got.Code != want || !strings.Contains(got.Message, err.Error()) {
			t.Errorf("%v gives %d %q, want %d", err, got.Code, got.Message, want)
		}
	}
}

func TestWarningsStayTextAndStayFew(t *testing.T) {
	w := httptest.NewRecorder()
	Warn(w, "a \"b\"\r\nSet-Cookie: c\xff", strings.Repeat("é", 5000))
	Warn(w, slices.Repeat([]string{"again"}, 500)...)
	got, errs := utilnet.ParseWarningHeaders(w.Header().Values("Warning"))
	if len(errs) > 0 || len(got) != maxWarnings+1 || got[0].Text != "a \"b\"  Set-Cookie: c\uFFFD" || len(got[1].Text) > 2*maxWarningBytes {
		t.Errorf("got %d warnings, starting with %v; %v", len(got), got[:1], errs)
	}
}

func TestProtobufCannotCarryBrokenJSON(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1("{")}}}}
	if _, err := (Body{runtime.ContentTypeProtobuf, asProtobuf(pod)}).Decode(&corev1.Pod{}, podKind); err == nil {
		t.Error("it was accepted")
	}
}

// FuzzDecode requires that a body is either refused as the client's fault, or gives an object that can be served.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"kind":"Pod","spec":{"containers":[{"resources":{"limits":{"cpu":"1"}}}]}}`))
	f.Add([]byte("metadata: &m {name: a, labels: {b: c}}\nspec: {<<: *m, hostPID: yes}\n"))
	f.Add(asProtobuf(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a"}}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf} {
			var pod corev1.Pod
			if _, err := (Body{mediaType, data}).Decode(&pod, podKind); err != nil {
				if code := StatusOf(err).Code; code != 400 && code != 413 {
					t.Errorf("%s: %d %v", mediaType, code, err)
				}
			} else if served, err := json.Marshal(&pod); err != nil || errors.Is(limits.CheckJSON(served), limits.ErrTooDeep) {
				t.Errorf("%s: accepted what cannot be served: %v", mediaType, err)
			}
		}
	})
}
