package console

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"
)

const columnGap = 3

// Table lines up rows in columns. Columns keep their width from one Flush to the next.
type Table struct {
	// Indent starts every line.
	Indent string

	to     io.Writer
	rows   [][]string
	widths []int
}

// NewTable starts a table, with a row of headings if any are given.
func NewTable(to io.Writer, headings ...string) *Table {
	t := &Table{to: to}
	if len(headings) > 0 {
		t.add(headings)
	}
	return t
}

// Row adds a row, with each cell as fmt prints it.
func (t *Table) Row(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = fmt.Sprint(cell)
	}
	t.add(row)
}

func (t *Table) add(cells []string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = Line(cell)
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
	}
	t.rows = append(t.rows, row)
}

// Flush writes the rows that were added since the last call.
func (t *Table) Flush() error {
	var out strings.Builder
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(cell)
			line.WriteString(strings.Repeat(" ", t.widths[i]+columnGap-utf8.RuneCountInString(cell)))
		}
		out.WriteString(t.Indent + strings.TrimRight(line.String(), " ") + "\n")
	}
	t.rows = nil
	_, err := io.WriteString(t.to, out.String())
	return err
}

// Age is the time since t, as kubectl spells it.
func Age(t time.Time) string {
	if t.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(max(time.Since(t), 0))
}
