package plan

import (
	"fmt"
	"io"
	"strings"

	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
)

// Diff returns the plan's edit of partitions.conf as a diff for patch(1). It writes the summary of the edit and how to
// apply it, or the reasons for refusing it, to remarks. The diff is empty if the edit is refused, or changes nothing.
func (p *Plan) Diff(remarks io.Writer) (string, error) {
	if p.cannotEdit != nil {
		return "", p.cannotEdit
	}
	t := textWriter{p, page.New(remarks)}
	if p.isRefused() {
		t.fileRemarks()
		t.refusals("No diff")
		return "", t.Close()
	}
	t.summary(p.summarize())
	t.applying("the diff")
	return p.edit.Diff(), t.Close()
}

func (p *Plan) isRefused() bool { return p.edit != nil && len(p.edit.refusals) > 0 }

// memberEdit writes the whole report about an edit of members.
func (t textWriter) memberEdit() {
	const maxDiffLines = 25
	if t.isRefused() {
		t.fileRemarks()
		t.refusals("No edit")
		return
	}
	t.summary(t.summarize())
	t.shortDiff(maxDiffLines)
	t.applying("the output of --diff")
}

// groupEdit writes the last part of the report about broadcast groups: the edit of partitions.conf and how to apply it,
// or the reason why there is no edit.
func (t textWriter) groupEdit(s summary) {
	const maxDiffLines = 100
	t.Linef("")
	switch {
	case t.cannotEdit != nil:
		t.remark("No edit", t.cannotEdit.Error()+".")
	case t.isRefused():
		t.remark("No edit", t.edit.refusals[0].Message+".")
	default:
		t.remarks("Change", s.changes)
		t.shortDiff(maxDiffLines)
		t.applying("the output of --diff")
	}
}

// summary writes the summary of an edit. The warnings come before the changes and the notes, so that they are not
// overlooked.
func (t textWriter) summary(s summary) {
	t.fileWarnings()
	t.remarks("Warning", s.warnings)
	t.remarks("Change", s.changes)
	t.remarks("Change", s.paths)
	t.remarks("Note", t.notes)
	t.remarks("Note", s.notes)
}

func (t textWriter) shortDiff(maxLines int) {
	if diff := t.edit.Diff(); diff != "" && !t.fromTables && strings.Count(diff, "\n") <= maxLines {
		fmt.Fprint(t, "\n", Printable(diff), "\n")
	}
}

func (t textWriter) applying(diff string) {
	fmt.Fprint(t, text.Wrap(text.Clean(t.howToApply(diff)), "", "", page.Columns))
}

func (t textWriter) refusals(label string) {
	refusals := t.edit.refusals
	for _, refusal := range refusals[:min(len(refusals), page.MostRows)] {
		t.remark(label, refusal.Message+".")
		t.Hint("  ", text.Clean(refusal.Hint))
	}
	if more := len(refusals) - page.MostRows; more > 0 {
		t.Linef("%s", text.Unlisted(more))
	}
	for _, part := range t.partitions {
		victims := t.victims(part)
		if len(victims) == 0 {
			continue
		}
		t.portList(fmt.Sprintf("Locked out of %s at %s:", part.title(), part.demands()), victims, part.mtu)
		if part.safe != 0 && part.safe.Below(part.rate) {
			t.Linef("  The safe rate is %v.", part.safe)
		}
	}
}

// Printable returns the diff with its control characters made safe to show on a terminal. Newlines and tabs are kept.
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
