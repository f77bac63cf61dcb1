package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A table is printed as Markdown, with columns that also line up in a terminal.
type table struct {
	lines [][]string // the first has the headings
}

func newTable(headings ...string) *table { return &table{[][]string{headings}} }

// add appends a line, and leaves its remaining cells empty.
func (t *table) add(cells ...string) {
	line := make([]string, len(t.lines[0]))
	copy(line, cells)
	t.lines = append(t.lines, line)
}

func (t *table) print(caption string) { fmt.Printf("\n%s\n\n%s", caption, t) }

func (t *table) String() string {
	widths := make([]int, len(t.lines[0]))
	for _, line := range t.lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell), 1)
		}
	}
	var text strings.Builder
	for n, line := range t.lines {
		fmt.Fprintf(&text, "| %-*s |", widths[0], line[0])
		for i := 1; i < len(line); i++ {
			fmt.Fprintf(&text, " %*s |", widths[i], line[i])
		}
		text.WriteString("\n")
		if n == 0 {
			fmt.Fprintf(&text, "|%s|", strings.Repeat("-", widths[0]+2))
			for _, width := range widths[1:] {
				fmt.Fprintf(&text, "%s:|", strings.Repeat("-", width+1))
			}
			text.WriteString("\n")
		}
	}
	return text.String()
}

func ratio(value float64) string { return fmt.Sprintf("%.2f", value) }
