package plan

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"ipoib-agent/internal/base/text"
)

// Diff returns the edit for patch(1), and writes all that a person should know
// about it to remarks. If the edit would lock a port out, it returns ErrLockOut.
func (p *Plan) Diff(remarks io.Writer) (string, error) {
	if p.noEdit != nil && !errors.Is(p.noEdit, ErrLockOut) {
		return "", p.noEdit
	}
	t := textWriter{p, bufio.NewWriter(remarks)}
	t.fileRemarks()
	if p.edit == nil {
		t.lockOut()
		return "", cmp.Or(t.out.Flush(), p.noEdit)
	}
	t.editSummary()
	for _, part := range p.partitions {
		if unrated := len(part.members.Unrated()); unrated > 0 {
			t.remark("Warning", fmt.Sprintf("%s has %s of unknown rate, which may be locked out.",
				part.Name, text.Count(unrated, "port", "ports")))
		}
		for _, note := range part.notes {
			t.remark("Note", part.Name+": "+note+".")
		}
	}
	t.applying("the diff")
	return p.edit.Diff(), t.out.Flush()
}

// change writes the part of the report about the change that was asked for.
func (t textWriter) change() {
	const maxDiffLines = 100

	if t.edit == nil {
		t.paragraphf("", "No edit: %s.", text.Clean(t.noEdit.Error()))
		return
	}
	t.linef("")
	t.editSummary()
	if diff := t.edit.Diff(); diff != "" && strings.Count(diff, "\n") <= maxDiffLines {
		fmt.Fprint(t.out, "\n", Printable(diff), "\n")
	}
	t.applying("the output of --diff")
}

func (t textWriter) editSummary() {
	s := t.summarizeEdit()
	for _, change := range s.changes {
		t.remark("Change", change+".")
	}
	for _, warning := range s.warnings {
		t.remark("Warning", warning+".")
	}
}

func (t textWriter) applying(diff string) {
	fmt.Fprint(t.out, text.Wrap(text.Clean(t.howToApply(diff)), "", "", columns))
}

func (t textWriter) lockOut() {
	t.linef("No diff: %v.", t.noEdit)
	for _, part := range t.partitions {
		if victims := t.victims(part); len(victims) > 0 {
			t.portList(fmt.Sprintf("Locked out of %s at %s:", part.title(), part.demands()), victims, part.mtu)
			if part.safe != 0 && part.safe.Below(part.rate) {
				t.linef("  The safe rate is %v.", part.safe)
			}
		}
	}
}

// Printable returns a diff that is safe to show on a terminal. Lines and tabs stay.
func Printable(diff string) string {
	var b strings.Builder
	for _, r := range diff {
		if r == '\n' || r == '\t' {
			b.WriteRune(r)
		} else {
			b.WriteString(text.Clean(string(r)))
		}
	}
	return b.String()
}
