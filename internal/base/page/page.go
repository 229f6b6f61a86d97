// Package page lays out a report for a terminal, so that the reports of all
// commands look alike.
package page

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
)

const (
	// Columns is the width to which sentences are filled.
	Columns = 80
	// MostRows is how many rows of one kind a report lists. It folds more into a host list.
	MostRows = 10
)

// A Page is a report that is being written. It keeps the first error of its
// writer for Close.
type Page struct {
	out   *bufio.Writer
	hints finding.Hints
}

// New begins a page.
func New(w io.Writer) *Page { return &Page{out: bufio.NewWriter(w)} }

// Write adds text as it is, such as the output of a tabwriter.
func (p *Page) Write(b []byte) (int, error) { return p.out.Write(b) }

// Linef adds one line, however long it is.
func (p *Page) Linef(format string, args ...any) { fmt.Fprintf(p.out, format+"\n", args...) }

// Wrapf fills lines, and indents all but the first a little more.
func (p *Page) Wrapf(indent, format string, args ...any) {
	fmt.Fprint(p.out, text.Wrap(fmt.Sprintf(format, args...), indent, indent+"  ", Columns))
}

// Paragraphf is Wrapf after an empty line.
func (p *Page) Paragraphf(indent, format string, args ...any) {
	p.Linef("")
	p.Wrapf(indent, format, args...)
}

// Hint adds what to do, without what the page's earlier hints have said. An empty
// hint adds nothing.
func (p *Page) Hint(indent, hint string) {
	if hint != "" {
		p.Wrapf(indent, "hint: %s", p.hints.Next(hint))
	}
}

// Close writes what is left of the page.
func (p *Page) Close() error { return p.out.Flush() }

// WriteJSON writes a report as one JSON object.
func WriteJSON(w io.Writer, report any) error {
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	return e.Encode(report)
}
