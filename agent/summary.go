package agent

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// Severity returns the severity of the entry's decision or of its worst warning, whichever is worse. The decision
// counts as OK if Excused is set.
func (e *Entry) Severity() finding.Severity {
	decision := e.decisionSeverity()
	if warning := e.WorstWarning(); warning.Severity.Outranks(decision) {
		return warning.Severity
	}
	return decision
}

func (e *Entry) decisionSeverity() finding.Severity {
	switch {
	case e.Excused != "":
		return finding.OK
	case e.Out():
		return finding.Critical
	case e.Action == mcast.Wait:
		return finding.Unknown
	case e.Action == mcast.Refuse:
		return finding.Warning
	default:
		return finding.OK
	}
}

// WorstWarning returns the first of the entry's most severe warnings, or the zero Finding.
func (e *Entry) WorstWarning() finding.Finding {
	if len(e.Warnings) == 0 {
		return finding.Finding{}
	}
	return slices.MaxFunc(e.Warnings, bySeverity)
}

// State returns the decision's reason, such as "link_down". The reasons mcast.OK and mcast.Bypassed only mean that the
// port may join. For those, State returns the action and the reason if the port is in the group, and otherwise "not
// joined" or "no group".
func (e *Entry) State() string {
	switch {
	case e.Reason != mcast.OK && e.Reason != mcast.Bypassed:
		return string(e.Reason)
	case e.In():
		return fmt.Sprint(e.Action, " ", e.Reason)
	case e.Action == mcast.Create:
		return "no group"
	default:
		return "not joined"
	}
}

// Severity returns the severity of the snapshot's worst finding. As a number, it is the exit code of check.
func (s *Snapshot) Severity() finding.Severity {
	severity, _ := s.worst()
	return severity
}

// PingMayFail reports whether the snapshot has any finding that can keep IP from working, which includes all that are
// critical or of unknown severity. Unlike Severity, it ignores warnings that do not stop IP, such as a slow PCIe slot.
func (s *Snapshot) PingMayFail() bool {
	if s.Severity().Outranks(finding.Warning) || anyFailsPing(s.Warnings) {
		return true
	}
	return slices.ContainsFunc(s.Groups, func(e Entry) bool {
		return e.Excused == "" && (e.Held || e.portDoesNotFit() || anyFailsPing(e.Warnings))
	})
}

func anyFailsPing(warnings []finding.Finding) bool {
	return slices.ContainsFunc(warnings, func(w finding.Finding) bool { return mcast.CodeOf(w).PingMayFail() })
}

// portDoesNotFit reports whether the port's rate or MTU is too low for the group. The SA would then refuse a join, even
// if it still lists the port as a member.
func (e *Entry) portDoesNotFit() bool {
	return e.Reason == mcast.PortTooSlow || e.Reason == mcast.MTUTooSmall
}

// worst returns the highest severity in the snapshot, and a few words on the first finding that has it.
func (s *Snapshot) worst() (severity finding.Severity, cause string) {
	consider := func(candidate finding.Severity, words string) {
		if candidate.Outranks(severity) {
			severity = candidate
			cause = text.Clean(words)
		}
	}
	switch {
	case s.Problem != nil && s.Problem.Reason == mcast.NoDevice:
		consider(finding.Critical, "no RDMA port to watch")
	case s.Problem != nil && s.Problem.Reason == mcast.TooManyGroups:
		consider(finding.Unknown, "too many groups to watch")
	case s.Problem != nil && s.Problem.Reason != mcast.Pending:
		consider(finding.Unknown, "cannot list the RDMA devices")
	case len(s.Groups) == 0:
		consider(finding.Unknown, "the ports are being read")
	}
	if mcast.NoAddress.In(s.Warnings) { // the host has no IP at all, so this comes before the other warnings
		consider(finding.Warning, string(mcast.NoAddress))
	}
	for n := range s.Groups {
		if e := &s.Groups[n]; e.Severity().Outranks(severity) {
			consider(e.Severity(), e.headline())
		}
	}
	for _, f := range s.Unmet {
		consider(finding.Critical, f.Message)
	}
	for _, f := range s.Unjudged {
		consider(finding.Unknown, f.Message)
	}
	for _, w := range s.Warnings {
		consider(w.Severity, w.Code)
	}
	if s.ReloadError != "" {
		consider(finding.Warning, "the last reload failed")
	}
	return severity, cause
}

// headline returns an entry's name and its fault in a few words. A critical entry's headline may become the reason
// for which a scheduler drains the node, so it also has the P_Key.
func (e *Entry) headline() string {
	words := e.Name() + ": " + e.brief()
	if e.Severity() == finding.Critical && e.PKey != "" {
		words += ", P_Key " + e.PKey
	}
	return words
}

// brief returns the entry's fault in a few words. If the fault is a rate that is too low, it adds that rate and the
// required one, as in "(10 vs 40 Gb/s)".
func (e *Entry) brief() string {
	warning := e.WorstWarning()
	followsFromDecision := mcast.CodeOf(warning) == mcast.NoCarrier && e.portDoesNotFit() && e.Excused == ""
	below := func(a, b float64) string { return fmt.Sprintf("%s (%g vs %g Gb/s)", e.Reason, a, b) }
	switch {
	case warning.Severity.Outranks(e.decisionSeverity()) && !followsFromDecision:
		return warning.Code
	case e.Reason == mcast.PortTooSlow && e.GroupGbps != 0:
		return below(e.PortGbps, e.GroupGbps)
	case e.Reason == mcast.PortBelowMinimum:
		return below(e.PortGbps, e.MinGbps)
	case e.Reason == mcast.GroupBelowMinimum:
		return below(e.GroupGbps, e.MinGbps)
	case e.Action == mcast.Wait, e.Action == mcast.Refuse, e.Reason == mcast.SARejected:
		return string(e.Reason)
	case e.Action == mcast.Create:
		return "its broadcast group does not exist"
	default:
		return "not in its broadcast group"
	}
}

// Headline returns the two parts of the Summary line. cause names the first of the snapshot's worst findings, and count
// says how many of the groups are joined. One of the two may be empty.
func (s *Snapshot) Headline() (cause, count string) {
	_, cause = s.worst()
	var in, out, unknown int
	for n := range s.Groups {
		e := &s.Groups[n]
		switch {
		case e.In():
			in++
		case e.Out():
			out++
		case e.Action != mcast.Skip:
			unknown++
		}
	}
	all := in + out + unknown
	switch {
	case all == 0:
		return cmp.Or(cause, "no IPoIB group to watch"), ""
	case all == 1 && cause != "":
		return cause, ""
	case unknown == all:
		return cause, fmt.Sprintf("%d groups not known", unknown)
	case unknown > 0:
		return cause, fmt.Sprintf("in %d of %d groups, and %d more not known", in, in+out, unknown)
	default:
		return cause, fmt.Sprintf("in %d of %d groups", in, all)
	}
}

// Summary is the whole snapshot in one line that is safe for a terminal.
func (s *Snapshot) Summary() string {
	cause, count := s.Headline()
	if cause != "" && count != "" {
		cause += "; "
	}
	return fmt.Sprintf("%s: %s%s", s.Severity(), cause, count)
}
