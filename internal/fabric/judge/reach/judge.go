// Package reach tells why one host cannot talk to another. Judge is a pure function of
// the facts that package trace has read.
package reach

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/mcast"
)

// A judge builds one Report from the facts that were read through one port of this host.
type judge struct {
	*pair.Facts
	report *Report

	best *outcome // the result in the partition that decides the verdict; nil if a host was not found
	// alsoFails has the partitions whose group one host has joined but in which the two cannot talk, although they
	// can talk in another partition.
	alsoFails []string

	missing map[*pair.End][]*missingPort
}

// Judge says whether one host can reach another. Each view is what one local port has seen, and there must be at least
// one. Judge returns the report of the most informative view. The first layer that fails decides the verdict, except
// that answered pings overrule a fault in the SA's records.
func Judge(views []*pair.Facts) *Report {
	best := judgeView(views[0])
	for _, view := range views[1:] {
		if other := judgeView(view); other.knowsMoreThan(best) {
			best = other
		}
	}
	return best.report
}

func judgeView(f *pair.Facts) *judge {
	j := &judge{Facts: f, report: &Report{Steps: []Step{}, Findings: []finding.Finding{}, Notes: []string{}}}
	j.missing = map[*pair.End][]*missingPort{&f.Source: j.missingPorts(&f.Source), &f.Target: j.missingPorts(&f.Target)}
	j.report.From.Name = j.nameOf(&f.Source)
	j.report.To.Name = j.nameOf(&f.Target)
	j.report.RDMA = f.RDMA
	if f.PKey != 0 {
		j.report.PKey = f.PKey.String()
	}
	if f.IP != nil {
		j.conclude(j.withIP())
	} else {
		j.conclude(j.onFabric())
	}
	if j.report.Reason == mcast.OK && len(f.OffIPoIB) > 0 {
		j.notef("%v has the address %v, which is in no subnet that this host has in partition %s. "+
			"To try IP too, give the peer's address there", f.To, f.OffIPoIB[0], j.report.PKey)
	}
	return j
}

// knowsMoreThan reports whether j's result should be reported instead of that of other, which judged from another local
// port. That is so if j shows that the hosts can talk. Otherwise j must have found both hosts, with no failed SA query.
// It then wins if other did not find both, if only j reached a verdict, or if tellsMore sorts j's failure first.
func (j *judge) knowsMoreThan(other *judge) bool {
	switch {
	case j.Works():
		return true
	case j.Failure != nil || j.best == nil:
		return false
	case other.best == nil:
		return true
	case j.report.Reason == Unknown || other.report.Reason == Unknown:
		return j.report.Reason != Unknown
	}
	return tellsMore(j.best, other.best) < 0
}

// show appends a step to the report, and returns the same step.
func (j *judge) show(s Step) Step {
	j.report.Steps = append(j.report.Steps, s)
	return s
}

// find adds a warning to the report, for a fault that does not prevent the two hosts from talking.
func (j *judge) find(code, message, hint string) {
	found := finding.Finding{Code: code, Severity: finding.Warning, Message: message, Hint: hint}
	if !slices.Contains(j.report.Findings, found) {
		j.report.Findings = append(j.report.Findings, found)
	}
}

func (j *judge) notef(format string, args ...any) {
	j.report.Notes = append(j.report.Notes, fmt.Sprintf(format, args...))
}

// conclude sets the report's reason, severity, summary and hint from the step that decides whether the hosts can talk.
func (j *judge) conclude(verdict Step) {
	r := j.report
	from, to := r.From.Name, r.To.Name
	if j.RDMA {
		to += " by RDMA"
	}
	r.Reason = verdict.Reason
	r.Reachable = reachable(verdict.Reason)
	r.Hint = verdict.hint
	var summary string
	switch {
	case verdict.failed():
		r.Severity = finding.Critical
		summary = fmt.Sprintf("%s cannot reach %s: %s", from, to, verdict.Message)
	case verdict.Reason == Unknown:
		r.Severity = finding.Unknown
		summary = fmt.Sprintf("cannot tell whether %s can reach %s: %s", from, to, verdict.Message)
	default:
		summary = fmt.Sprintf("%s can reach %s in partition %s%s", from, to, r.PKey, j.reservations())
		if len(r.Findings) > 0 {
			r.Severity = finding.Warning
			r.Hint = r.Findings[0].Hint
		}
	}
	r.Summary = fmt.Sprintf("%v: %s", r.Severity, summary)
}

// reservations returns the end of the summary for two hosts that can talk. It gives the first finding, if there is
// one, and says so if no traffic was sent to prove the verdict.
func (j *judge) reservations() string {
	var words string
	if len(j.report.Findings) > 0 {
		words = ", but "
		if len(j.alsoFails) > 0 {
			words += fmt.Sprintf("not in %s: ", text.List(j.alsoFails, 4))
		}
		words += j.report.Findings[0].Message
	}
	switch {
	case j.RDMA:
		words += "; no traffic was sent"
	case !j.report.Pinged:
		words += "; no ping was sent"
	}
	return words
}
