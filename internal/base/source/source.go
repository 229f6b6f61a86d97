// Package source reads an input file line by line, within a limit, and ties
// what is said about it to a file name and a line number.
package source

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/text"
)

const (
	maxLine     = 4 << 20
	maxName     = 256
	maxWarnings = 100
)

// A Remark is an error or a warning about a file. Line is 0 if it concerns the
// whole file.
type Remark struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitzero"`
	Message string `json:"message"`
}

func (r Remark) Error() string {
	if r.Line == 0 {
		return fmt.Sprintf("%s: %s", r.File, r.Message)
	}
	return fmt.Sprintf("%s:%d: %s", r.File, r.Line, r.Message)
}

// A Scanner yields the lines of one file and collects the warnings about them.
type Scanner struct {
	name     string
	lines    *bufio.Scanner
	line     int
	warnings []Remark
}

// NewScanner reads r, and calls it name in every Remark.
func NewScanner(name string, r io.Reader) *Scanner {
	s := &Scanner{name: name, lines: bufio.NewScanner(r)}
	s.lines.Buffer(make([]byte, 64<<10), maxLine)
	s.lines.Split(s.splitAtLF)
	return s
}

// splitAtLF is a bufio.SplitFunc that splits its input at line feeds. Unlike bufio.ScanLines, it keeps a carriage
// return at the end of a line, because that character changes how OpenSM reads the line.
func (s *Scanner) splitAtLF(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexByte(data, '\n'); i >= 0 {
		return i + 1, data[:i], nil
	}
	if s.line == 0 && (atEOF || len(data) == maxLine) && bytes.ContainsRune(bytes.TrimSpace(data), '\r') {
		return 0, nil, errors.New("its lines end in a carriage return alone (CR): convert the file with mac2unix")
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// Each calls f with every line, less its line feed, and stops at the first error. A Remark from f is returned as it is.
// Any other error from f gets the file name and the line number in front, and has possible secret keys hidden.
func (s *Scanner) Each(f func(line string) error) error {
	// After a failed read, the last line may be only a part of one, so f does not get it.
	for s.lines.Scan() && s.lines.Err() == nil {
		s.line++
		if err := f(s.lines.Text()); err != nil {
			if _, ok := errors.AsType[Remark](err); ok {
				return err
			}
			return fmt.Errorf("%s:%d: %w", s.name, s.line, secret.HideIn(err))
		}
	}
	err := s.lines.Err()
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return s.Errorf(s.line+1, "the line is longer than the limit of %d MiB", maxLine>>20)
	case err != nil:
		return Remark{File: s.name, Message: err.Error()}
	}
	return nil
}

// Line returns the number of the current line, counting from 1.
func (s *Scanner) Line() int { return s.line }

// Errorf returns an error about a line of the file. As in the errors of Each, any number that could be a secret key
// of the fabric is hidden.
func (s *Scanner) Errorf(line int, format string, args ...any) error {
	return Remark{s.name, line, secret.Hide(fmt.Sprintf(format, args...))}
}

// Warnf records a warning about a line, and hides possible secret keys as Errorf does. After maxWarnings warnings, it
// records only that further ones are left out.
func (s *Scanner) Warnf(line int, format string, args ...any) {
	n := len(s.warnings)
	switch {
	case n < maxWarnings:
		s.warnings = append(s.warnings, Remark{s.name, line, secret.Hide(fmt.Sprintf(format, args...))})
	case n == maxWarnings:
		s.warnings = append(s.warnings, Remark{s.name, 0, "further warnings are left out"})
	}
}

// Warnings returns what Warnf recorded.
func (s *Scanner) Warnings() []Remark { return s.warnings }

// Name takes a name that was read from a file, such as a node description, and makes it safe to print: it escapes
// unprintable characters, and cuts the name after maxName bytes.
func Name(s string) string {
	if len(s) > maxName {
		s = s[:maxName] + "..."
	}
	return text.Clean(s)
}

// TooMany returns the error for a file that has more of something than its limit.
func TooMany(what string, limit int) error {
	return fmt.Errorf("more than the limit of %s %s", text.Thousands(limit), what)
}

// Text returns a reader that fails after mib MiB, as Limit does. It also drops the byte-order mark that an editor may
// have written, and converts a file with a UTF-16 mark to UTF-8.
func Text(r io.Reader, mib int64) io.Reader {
	return transform.NewReader(Limit(r, mib), unicode.BOMOverride(transform.Nop))
}

// Limit returns a reader that fails if r holds more than mib MiB, where io.LimitReader would report a normal end of
// file. If r is a file whose size is already over the limit, the first Read fails.
func Limit(r io.Reader, mib int64) io.Reader {
	l := &limitedReader{r: r, mib: mib, left: mib << 20}
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > l.left {
			l.left = -1
		}
	}
	return l
}

type limitedReader struct {
	r         io.Reader
	mib, left int64
}

func (l *limitedReader) Read(p []byte) (int, error) {
	if l.left < 0 {
		return 0, fmt.Errorf("larger than the limit of %d MiB", l.mib)
	}
	n, err := l.r.Read(p)
	l.left -= int64(n)
	return n, err
}
