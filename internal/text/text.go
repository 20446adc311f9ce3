// Package text keeps messages short, and users' text inert inside them.
package text

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"unicode"
)

// List joins the first limit items with sep and counts the rest.
func List(items []string, sep string, limit int) string {
	if len(items) <= limit {
		return strings.Join(items, sep)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:limit], sep), sep, len(items)-limit)
}

// Bullets puts up to limit items under a heading, one a line.
func Bullets(heading string, items []string, limit int) string {
	return List(append([]string{heading}, items...), "\n* ", limit+1)
}

// Count writes "1 Pod" or "2 Pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Clip cuts s to at most limit bytes.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-3], "") + "..."
}

// Line replaces line breaks, escape codes and other unprintable characters with spaces.
func Line(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s)
}

// Lines is Line for text whose line breaks are meant.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i := range lines {
		lines[i] = Line(lines[i])
	}
	return strings.Join(lines, "\n")
}

// Table aligns rows as kubectl does.
func Table(rows [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 6, 4, 3, ' ', 0)
	for _, row := range rows {
		for i := range row {
			if row[i] = Line(row[i]); row[i] == "" {
				row[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // A strings.Builder does not fail.
	}
	_ = w.Flush()
	return out.String()
}
