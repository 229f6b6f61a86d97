package agent

import (
	"cmp"
	"fmt"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/mcast"
)

// A Severity is a monitoring plugin's state, and its exit code.
type Severity finding.Severity

// The severities. Critical outranks Unknown: what is known to be broken comes first.
const (
	OK       = Severity(finding.OK)
	Warning  = Severity(finding.Warning)
	Critical = Severity(finding.Critical)
	Unknown  = Severity(finding.Unknown)
)

func (s Severity) String() string { return finding.Severity(s).String() }

func (s Severity) outranks(other Severity) bool {
	return finding.Severity(s).Outranks(finding.Severity(other))
}

// Severity says how much an entry matters.
func (e *Entry) Severity() Severity {
	switch {
	case e.Excused != "" && len(e.Warnings) == 0:
		return OK
	case e.Excused != "":
		return Warning
	case e.Out():
		return Critical
	case e.Action == mcast.Wait:
		return Unknown
	case e.Action == mcast.Refuse, len(e.Warnings) > 0:
		return Warning
	default:
		return OK
	}
}

// State is the decision in a word or two that cannot be misread. An entry whose
// reason is "ok" is still out until its join is done, and then says so.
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

// Severity is that of the worst finding.
func (s *Snapshot) Severity() Severity {
	severity, _ := s.worst()
	return severity
}

// worst returns the severity, and a few words on its first cause.
func (s *Snapshot) worst() (severity Severity, cause string) {
	consider := func(s Severity, words string) {
		if s.outranks(severity) {
			severity, cause = s, text.Clean(words)
		}
	}
	switch {
	case s.Problem != nil && s.Problem.Reason == mcast.NoDevice:
		consider(Critical, "no RDMA port to watch")
	case s.Problem != nil && s.Problem.Reason != mcast.Pending:
		consider(Unknown, "cannot list the RDMA devices")
	case len(s.Groups) == 0:
		consider(Unknown, "the ports are being read")
	}
	if mcast.NoAddress.In(s.Warnings) { // no IP at all, so it comes before the other warnings
		consider(Warning, string(mcast.NoAddress))
	}
	for n := range s.Groups {
		if e := &s.Groups[n]; e.Severity().outranks(severity) {
			consider(e.Severity(), e.headline())
		}
	}
	for _, f := range s.Unmet {
		consider(Critical, f.Message)
	}
	for _, f := range s.Unjudged {
		consider(Unknown, f.Message)
	}
	for _, w := range s.Warnings {
		consider(Warning, string(w.Code))
	}
	if s.ReloadError != "" {
		consider(Warning, "the last reload failed")
	}
	return severity, cause
}

// headline names an entry and its trouble. A critical one may become the reason
// for which a node is drained, so it names the partition too.
func (e *Entry) headline() string {
	words := e.Name() + ": " + e.brief()
	if e.Severity() == Critical && e.PKey != "" {
		words += ", P_Key " + e.PKey
	}
	return words
}

// brief is the entry's fault in a few words, with the two rates if they conflict.
func (e *Entry) brief() string {
	below := func(a, b float64) string { return fmt.Sprintf("%s (%g vs %g Gb/s)", e.Reason, a, b) }
	switch {
	case e.Excused != "" && len(e.Warnings) > 0:
		return string(e.Warnings[0].Code)
	case e.Reason == mcast.PortTooSlow && e.GroupGbps != 0:
		return below(e.PortGbps, e.GroupGbps)
	case e.Reason == mcast.PortBelowMinimum:
		return below(e.PortGbps, e.MinGbps)
	case e.Reason == mcast.GroupBelowMinimum:
		return below(e.GroupGbps, e.MinGbps)
	case e.Severity() == Warning && e.Action != mcast.Refuse:
		return string(e.Warnings[0].Code)
	case e.Action == mcast.Wait, e.Action == mcast.Refuse, e.Reason == mcast.SARejected:
		return string(e.Reason)
	case e.Action == mcast.Create:
		return "its broadcast group does not exist"
	default:
		return "not in its broadcast group"
	}
}

// Headline returns the two parts of the Summary: the first cause of its severity,
// and a count of the groups. One of them may be empty.
func (s *Snapshot) Headline() (cause, count string) {
	_, cause = s.worst()
	var in, out, unknown int
	for n := range s.Groups {
		switch e := &s.Groups[n]; {
		case e.In():
			in++
		case e.Out():
			out++
		case e.Action != mcast.Skip:
			unknown++
		}
	}
	switch all := in + out + unknown; {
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
