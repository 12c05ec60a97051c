package env

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestJoinedStringsOutlastTheirChunk(t *testing.T) {
	var text joiner
	var got, want []string
	for i := range 500 {
		parts := []string{strconv.Itoa(i), "", strings.Repeat("x", i*i%(2*mostChunk)/(1+i%50))}
		got = append(got, text.join(parts...), text.join())
		want = append(want, strings.Join(parts, ""), "")
	}
	if !slices.Equal(got, want) {
		t.Error("the strings differ from those of strings.Join")
	}
}
