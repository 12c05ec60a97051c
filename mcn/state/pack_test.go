package state

import (
	"bytes"
	"crypto/rand"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func entryOf(t *testing.T, obj *corev1.ConfigMap, cold bool) *Entry {
	t.Helper()
	data, err := Encode(obj)
	if err != nil {
		t.Fatal(err)
	}
	entry, err := newEntry(&Type{New: func() Object { return &corev1.ConfigMap{} }, Cold: cold}, data, 1, nil)
	if err != nil {
		t.Fatal(err)
	}
	return entry
}

func TestColdEntriesAreKeptSmall(t *testing.T) {
	noise := make([]byte, 4096)
	_, _ = rand.Read(noise)
	for name, c := range map[string]struct {
		content []byte
		most    int
	}{
		"short": {[]byte("a"), 100},
		"noise": {noise, 4200},
		"text":  {bytes.Repeat([]byte("colour: red\n"), 100_000), 4096},
	} {
		entry := entryOf(t, &corev1.ConfigMap{BinaryData: map[string][]byte{"k": c.content}}, true)
		if got := entry.Object().(*corev1.ConfigMap).BinaryData["k"]; !bytes.Equal(got, c.content) || len(entry.encoded.data) > c.most {
			t.Errorf("%s: read %d of %d bytes back, from %d", name, len(got), len(c.content), len(entry.encoded.data))
		}
	}
}

func TestADecodedObjectOutlivesTheNextRead(t *testing.T) {
	filled := func(letter string) *corev1.ConfigMap {
		text := strings.Repeat(letter, worthPacking)
		owners := []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(text)}}
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1", ManagedFields: owners},
			Data:       map[string]string{"k": text}, BinaryData: map[string][]byte{"k": []byte(text)},
		}
	}
	a, b := entryOf(t, filled("a"), true), entryOf(t, filled("b"), true)
	if first, _ := a.Object(), b.Object(); !reflect.DeepEqual(first, filled("a")) {
		t.Errorf("got %.200v", first)
	}
}

func TestALongAnnotationIsKeptOnce(t *testing.T) {
	note := strings.Repeat("x", worthPacking)
	obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"note": note}}}
	first, second := entryOf(t, obj, false), entryOf(t, obj, false)
	a, b := first.Object().GetAnnotations()["note"], second.Object().GetAnnotations()["note"]
	if a != note || unsafe.StringData(a) != unsafe.StringData(b) {
		t.Error("the annotation was changed, or is held twice")
	}
}

func TestADormantObjectReadsAsAnyOther(t *testing.T) {
	kind := &Type{New: func() Object { return &corev1.ConfigMap{} }, Dormant: func(obj Object) bool { return obj.GetName() == "asleep" }}
	for name, dormant := range map[string]bool{"asleep": true, "awake": false} {
		meta := metav1.ObjectMeta{Namespace: "shop", Name: name, ResourceVersion: "1", Generation: 2, Labels: map[string]string{"a": "b"}}
		obj := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"k": "v"}}
		data, _ := Encode(obj)
		entry, err := newEntry(kind, data, 1, nil)
		if err != nil || entry.Dormant() != dormant {
			t.Fatalf("%s: it is kept in the wrong way, error %v", name, err)
		}
		if !reflect.DeepEqual(entry.Object(), obj) || !reflect.DeepEqual(Change{Old: entry}.Meta(), obj) {
			t.Errorf("%s: it reads as %v", name, entry.Object())
		}
		if dormant && !reflect.DeepEqual(entry.Meta(), &meta) {
			t.Errorf("its metadata reads as %v", entry.Meta())
		}
	}
}
