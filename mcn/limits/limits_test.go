package limits

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func nested(levels int, inside string) string {
	return strings.Repeat("[", levels) + inside + strings.Repeat("]", levels)
}

func TestJSONAndYAMLHaveTheSameLimits(t *testing.T) {
	for name, c := range map[string]struct {
		document string
		want     error
	}{
		"as deep as allowed":     {nested(MaxDepth, "1"), nil},
		"a level deeper":         {nested(MaxDepth+1, "1"), ErrTooDeep},
		"deeper than any parser": {nested(1<<20, ""), ErrTooDeep},
		"brackets in a string":   {`["\"` + nested(200, "") + `"]`, nil},
		"too long":               {`"` + strings.Repeat("x", MaxBytes) + `"`, ErrTooLarge},
		"too many values":        {"[" + strings.Repeat("0,", MaxValues) + "0]", ErrTooManyValues},
	} {
		if err := CheckJSON([]byte(c.document)); !errors.Is(err, c.want) {
			t.Errorf("%s, as JSON: got %v, want %v", name, err, c.want)
		}
		if err := CheckYAML([]byte(c.document)); !errors.Is(err, c.want) {
			t.Errorf("%s, as YAML: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAliasesCountAsExpanded(t *testing.T) {
	doubling := "a0: &a0 []\n"
	for i := range 64 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	megabyte := "a: &a " + strings.Repeat("x", 1<<20) + "\n"
	for name, c := range map[string]struct {
		document string
		want     error
	}{
		"a merge key":      {"a: &a {x: 1}\nb: {<<: *a, y: 2}", nil},
		"a long text once": {megabyte + "b: *a", nil},
		"and thrice":       {megabyte + "b: [*a, *a, *a]", ErrAliases},
		"doubling":         {doubling, ErrAliases},
		"stacked depth":    {"a: &a " + nested(60, "") + "\nb: " + nested(60, "*a"), ErrTooDeep},
	} {
		if err := CheckYAML([]byte(c.document)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if err := CheckYAML([]byte("a: &a [*a]")); err == nil || !strings.Contains(err.Error(), "its own anchor") {
		t.Errorf("a cycle gives %v", err)
	}
}

// depthOf measures valid JSON with the standard tokenizer.
func depthOf(document string) (deepest int) {
	decoder, depth := json.NewDecoder(strings.NewReader(document)), 0
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}

func FuzzCheckJSON(f *testing.F) {
	for _, seed := range []string{`{"a":["\\","[["]}`, `[[[1]]]`, `"\"["`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inside string) {
		document := nested(MaxDepth-2, inside)
		err := CheckJSON([]byte(document))
		if json.Valid([]byte(document)) && errors.Is(err, ErrTooDeep) != (depthOf(document) > MaxDepth) {
			t.Errorf("%d levels give %v", depthOf(document), err)
		}
	})
}
