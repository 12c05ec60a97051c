package describe

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/micro-cloud-node/mcn/mcn/ctl/console"
)

const (
	labelWidth = 18
	maxValue   = 2000
)

// page is a description as it is being written.
type page struct {
	strings.Builder
	indent string
}

// field writes a labelled value, unless it is empty.
func (p *page) field(label string, value any) {
	text := console.Line(fmt.Sprint(value))
	if text == "" {
		return
	}
	if cut := fmt.Sprintf("%.*s", maxValue, text); cut != text {
		text = cut + "..."
	}
	if label != "" {
		label = console.Line(label) + ":"
	}
	fmt.Fprintf(p, "%-*s %s\n", labelWidth, p.indent+label, text)
}

// list writes one value a line, under one label.
func (p *page) list(label string, values []string) {
	for _, value := range values {
		p.field(label, value)
		label = ""
	}
}

func (p *page) pairs(label string, pairs map[string]string) {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		lines = append(lines, key+"="+pairs[key])
	}
	p.list(label, lines)
}

func (p *page) section(title string, body func()) {
	fmt.Fprintf(p, "%s%s:\n", p.indent, console.Line(title))
	outer := p.indent
	p.indent += "  "
	body()
	p.indent = outer
}

func (p *page) table(title string, headings []string, rows [][]any) {
	if len(rows) == 0 {
		p.field(title, "<none>")
		return
	}
	p.section(title, func() {
		table := console.NewTable(p, headings...)
		table.Indent = p.indent
		for _, row := range rows {
			table.Row(row...)
		}
		_ = table.Flush() // a Builder cannot fail
	})
}

// tree writes any part of an object as YAML, unless it is empty.
func (p *page) tree(title string, value any) {
	data, err := yaml.Marshal(value)
	text := strings.TrimSuffix(string(data), "\n")
	switch _, isMap := value.(map[string]any); {
	case err != nil, text == "null", text == "{}", text == "[]":
	case !isMap && !strings.Contains(text, "\n"):
		p.field(title, strings.TrimPrefix(text, "- "))
	default:
		p.section(title, func() {
			for line := range strings.Lines(text + "\n") {
				p.WriteString(p.indent + line)
			}
		})
	}
}
