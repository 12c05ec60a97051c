package console

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
)

// written sends text one byte at a time, so that every character is split.
func written(text string) string {
	var out strings.Builder
	c := New(&out, &out)
	for _, b := range []byte(text) {
		_, _ = c.Out.Write([]byte{b})
	}
	return out.String()
}

func TestControlCharactersBecomeText(t *testing.T) {
	got, want := written("é😀\t\x1b]0;title\a\u009b2J\x9b\rover\r\n"), "é😀\t"+`\u001b]0;title\u0007\u009b2J`+"\ufffd"+`\u000dover`+"\n"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzEscapingIsSafeAndKeepsJSON(f *testing.F) {
	f.Add("a\x1b[2J\u009b\x7f\xc2\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if got := written(text); strings.ContainsFunc(got, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("%q reached the terminal", got)
		}
		text = strings.ToValidUTF8(text, "")
		encoded, _ := json.Marshal(text)
		var decoded string
		if err := json.Unmarshal([]byte(written(string(encoded))), &decoded); err != nil || decoded != text {
			t.Errorf("%q came out of JSON as %q, %v", text, decoded, err)
		}
	})
}

func TestACellStaysInItsRowAndColumn(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "A", "B")
	table.Row("é\nforged\trow", 1)
	_ = table.Flush()
	table.Row("later", "")
	table.Row("x", 2)
	_ = table.Flush()
	if want := "A              B\né forged row   1\nlater\nx              2\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestOnlySlowTasksShowProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out, errs strings.Builder
		c := New(&out, &errs)
		c.Waiting("quick")()
		outer, inner := c.Waiting("slow"), c.Waiting("its step")
		time.Sleep(11 * time.Second)
		inner()
		outer()
		if want := "slow (5s)\nslow (10s)\n"; errs.String() != want || out.Len() > 0 {
			t.Errorf("got %q and %q, want %q", &errs, &out, want)
		}
	})
}
