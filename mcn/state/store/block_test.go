package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// churn creates, updates and deletes ConfigMaps in batches, and returns every change.
func churn(t *testing.T, r *Replica, kind *state.Type, count int) (all []txn.Change) {
	random := rand.New(rand.NewPCG(1, 2))
	stored := map[string][]byte{}
	for len(all) < count {
		first := len(all)
		for range 1 + random.IntN(40) {
			name := fmt.Sprint("c", random.IntN(20))
			change := txn.Change{Key: txn.Key{Bucket: kind.Bucket(), Name: name}, Revision: uint64(len(all) + 1), Previous: stored[name]}
			if change.Previous == nil || random.IntN(3) > 0 {
				text := strings.Repeat(fmt.Sprint(random.Int()), random.IntN(200))
				change.Value, _ = state.Encode(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"v": text}})
			}
			stored[name] = change.Value
			all = append(all, change)
		}
		if err := r.Apply(slices.Clone(all[first:]), uint64(len(all))); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func TestACompressedHistoryGivesTheChangesThatWentIn(t *testing.T) {
	r, err := NewReplica(kinds.Schema(), make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	kind := kinds.Schema().TypeOf(&corev1.ConfigMap{})
	all := churn(t, r, kind, 2000)
	kept := r.history.kinds[kind.Bucket()]
	if kept.floor == 0 || kept.bytes > kindHistoryBytes || kept.bytes < kindHistoryBytes-2*blockBytes || kept.looseBytes > kept.bytes/8 {
		t.Fatalf("after revision %d it keeps %d bytes, %d of them uncompressed", kept.floor, kept.bytes, kept.looseBytes)
	}
	same := func(e Event, c txn.Change) bool {
		return e.Type == kind && e.Key == c.Name && e.Revision == c.Revision &&
			bytes.Equal(e.value, c.Value) && (e.value == nil) == (c.Value == nil) &&
			bytes.Equal(e.previous, c.Previous) && (e.previous == nil) == (c.Previous == nil)
	}
	for from := kept.floor; from <= uint64(len(all)); from += 7 {
		events, next, err := r.Since(kind, from)
		if err != nil || next != uint64(len(all)) || !slices.EqualFunc(events, all[from:], same) {
			t.Fatalf("after revision %d it gives %d other changes up to %d, error %v", from, len(events), next, err)
		}
	}

	one, _, _ := r.Since(kind, kept.floor)
	runtime.GC()
	other, _, _ := r.Since(kind, kept.floor)
	if one[0].among != other[0].among {
		t.Error("two readers have a copy each")
	}
	runtime.GC()
	if kept.blocks[0].opened.Value() != nil {
		t.Error("a block stays open with no reader")
	}
}
