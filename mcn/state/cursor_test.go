package state_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestCursorFindsTheChangesBetweenAnyTwoSnapshots(t *testing.T) {
	first := with(t, state.NewView(kinds.Schema()), pod("a", "1"), pod("a", "2"), pod("a", "3"))
	second := with(t, first, pod("a", "2"), &corev1.Secret{})
	dropped := draft(second)
	dropped.Remove(pod("a", "1"), "test")
	dropped.Put(pod("a", "4"), "test")
	// This one's history does not reach back to the others.
	far := draft(second)
	far.Remove(pod("a", "1"), "test")
	for _, p := range slices.Repeat([]string{"3", "5"}, 400) {
		far.Put(pod("a", p), "test")
	}
	var cursor state.Cursor
	for _, step := range []struct {
		what string
		to   state.Snapshot
		want string
	}{
		{"at first", first, "+a/1 +a/2 +a/3"},
		{"the same again", first, ""},
		{"the next view", second, "~a/2"},
		{"a draft", dropped, "-a/1 +a/4"},
		{"its view, as it was not committed", second, "+a/1 -a/4"},
		{"more than the history holds", far, "-a/1 ~a/3 +a/5"},
		{"an empty state", state.NewView(kinds.Schema()), "-a/2 -a/3 -a/5"},
	} {
		var got []string
		for _, change := range cursor.Advance(step.to, &corev1.Pod{}) {
			sign := "~"
			if was, is := state.Sides[*corev1.Pod](change); was == nil {
				sign = "+"
			} else if is == nil {
				sign = "-"
			}
			got = append(got, fmt.Sprint(sign, change.Key()))
		}
		if strings.Join(got, " ") != step.want {
			t.Errorf("%s: got %v, want %s", step.what, got, step.want)
		}
	}
}
