package audit

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
)

func (a *auditor) compareWithEarlier() error {
	only := changes.Filter{PKey: a.PKey}
	if len(a.Nodes) > 0 {
		only.Nodes = a.Nodes.Match
	}
	found, err := changes.Between(a.before, a.Model, only)
	if err != nil {
		return fmt.Errorf("the earlier snapshot cannot be compared: %w", err)
	}
	switch {
	case !a.Since.KnowsPorts():
		a.notef("since_blind", finding.Unknown, "the earlier snapshot has no ports, so it is not known what has changed")
	case !a.Since.ShowsAllPorts() || !a.ShowsAllPorts():
		a.notef("since_partial", finding.Warning, "a port may have gone or come unseen, because not both snapshots show the whole fabric. "+
			"Take them on a full member of 0xffff")
	case !a.Since.IsWhole() || a.Since.Lacks(subnet.JoinsNotAsked):
		a.notef("since_partial", finding.Warning, "the earlier snapshot lacks some answers, so some changes may be missing")
	}
	if a.Since.Taken.After(a.Taken) {
		a.notef("since_is_later", finding.Warning, "the snapshot to compare with is the later of the two, so each change is shown backwards")
	}
	a.report.Changes = ifKnown(found, !a.report.hasCaveat(finding.Unknown) && !a.report.hasCaveat(finding.Warning))
	return nil
}

// changeFindings counts the changes for the worse. It names a single one, or a switch that is gone.
func (r *Report) changeFindings() []Finding {
	const longest = 60
	worse := keep(r.Changes, func(c changes.Change) bool { return c.Worse })
	words := text.Count(len(worse), "change", "changes") + " for the worse"
	switch gone := slices.IndexFunc(worse, func(c changes.Change) bool { return c.Kind == changes.SwitchGone }); {
	case len(worse) == 0:
		return nil
	case len(worse) == 1 && len(worse[0].Message) <= longest:
		words = worse[0].Message
	case gone >= 0:
		words += " (" + worse[gone].Switch + " is gone)"
	}
	return []Finding{{"changed", finding.Warning, words}}
}

func (t *textWriter) changes() {
	if t.options.Since == nil {
		return
	}
	since := t.options.Since.Taken.UTC().Format("2006-01-02 15:04:05 MST")
	switch {
	case len(t.Changes) > 0:
		t.paragraphf("", "Since %s:", since)
	case t.Changes == nil:
		t.paragraphf("", "No change since %s was seen, but see the notes.", since)
	default:
		t.paragraphf("", "Nothing has changed since %s%s.", since, t.options.Nodes.clause(" for the ports that match"))
	}
	for _, c := range t.Changes {
		t.wrapf("  ", "%s", c.Message)
	}
}
