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
	// Columns is the width, in characters, at which the text of a report is wrapped.
	Columns = 80
	// MostRows is how many rows of one list, such as the ports with the same problem, a report normally prints. A
	// longer list is cut short with a count of the rest, or is folded into a host list.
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

// Wrapf adds formatted text, wrapped to the width Columns. The first line starts with indent, and the following lines
// are indented by two more spaces.
func (p *Page) Wrapf(indent, format string, args ...any) {
	fmt.Fprint(p.out, text.Wrap(fmt.Sprintf(format, args...), indent, indent+"  ", Columns))
}

// Paragraphf is Wrapf after an empty line.
func (p *Page) Paragraphf(indent, format string, args ...any) {
	p.Linef("")
	p.Wrapf(indent, format, args...)
}

// Hint adds a wrapped "hint:" line that tells the user what to do. It leaves out the remark about subnet managers other
// than OpenSM if an earlier hint on the page has made it. An empty hint adds nothing.
func (p *Page) Hint(indent, hint string) {
	if hint != "" {
		p.Wrapf(indent, "hint: %s", p.hints.Next(hint))
	}
}

// Close flushes the page's buffered text to the writer, and returns the first error of any write.
func (p *Page) Close() error { return p.out.Flush() }

// WriteJSON writes a report as one JSON object.
func WriteJSON(w io.Writer, report any) error {
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	return e.Encode(report)
}
