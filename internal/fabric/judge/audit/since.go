package audit

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/judge/changes"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

const sinceIsLater = "since_is_later"

func (a *auditor) compareWithEarlier() error {
	only := changes.Filter{PKey: a.PKey}
	if len(a.Nodes) > 0 {
		only.Nodes = a.isWanted
	}
	found, err := changes.Between(a.Since, a.Model, only)
	if err != nil {
		return fmt.Errorf("the earlier snapshot cannot be compared: %w", err)
	}
	a.noteEarlierGaps()
	seesAll := finding.Worst(a.report.Caveats) == finding.OK
	if a.Since.Taken.After(a.Taken) {
		a.note(finding.Finding{
			Code:     sinceIsLater,
			Severity: finding.Warning,
			Message:  "the snapshot to compare with is the later of the two, so each change is shown backwards",
			Hint:     "give the earlier file to --since, and the later one to --load",
		})
	}
	a.report.Changes = ifKnown(found, seesAll)
	return nil
}

func (a *auditor) noteEarlierGaps() {
	lacksJoins := func(pkey sa.PKey) bool { return !a.Since.ShowsIn(pkey, subnet.SomeMembers) }
	switch {
	case !a.Since.Shows(subnet.SomePorts):
		a.notef("since_blind", finding.Unknown, "the earlier snapshot has no ports, so it is not known what has changed")
	case !a.Since.Shows(subnet.AllPorts) || !a.Shows(subnet.AllPorts):
		a.note(finding.Finding{
			Code:     "since_partial",
			Severity: finding.Warning,
			Message:  "a port may have gone or come unseen, because not both snapshots show the whole fabric",
			Hint:     "take them on a full member of 0xffff",
		})
	case !a.Since.IsWhole() || slices.ContainsFunc(a.Since.OwnPKeys(), lacksJoins) || a.Since.IsFromSA() != a.IsFromSA():
		a.notef("since_partial", finding.Warning, "one of the snapshots lacks some answers, so some changes may be missing")
	}
	hidden := func(c subnet.Cable) bool { return !a.WouldShowCable(c) }
	if a.Shows(subnet.AllPorts|subnet.Links) && slices.ContainsFunc(a.Since.Cables, hidden) {
		a.notef("since_partial", finding.Warning,
			"a cable between switches may have gone unseen, because the SA does not show all cables")
	}
}

// sayChanges adds a warning that counts the changes for the worse since the earlier snapshot, if there are any. If
// there is only one and its message is short, the warning is that message. Otherwise the count is followed by the name
// of the first switch that is gone, if any.
func (a *auditor) sayChanges() {
	const longest = 60
	worse := items.Keep(a.report.Changes, func(c changes.Change) bool { return c.Worse })
	if len(worse) == 0 {
		return
	}
	words := text.Count(len(worse), "change", "changes") + " for the worse"
	gone := slices.IndexFunc(worse, func(c changes.Change) bool { return c.Kind == changes.SwitchGone })
	switch {
	case len(worse) == 1 && len(worse[0].Message) <= longest:
		words = worse[0].Message
	case gone >= 0:
		words += " (" + worse[gone].Switch + " is gone)"
	}
	a.say("changed", finding.Warning, words)
}
