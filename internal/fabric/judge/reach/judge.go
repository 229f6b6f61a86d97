package reach

import (
	"cmp"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// A judge fills one report.
type judge struct {
	*Facts
	r *Report

	alsoFails []string // the partitions that one end uses in vain, while another works
}

// Judge returns the verdict. The first layer that fails decides, but a ping of full
// size that returns is proof, whatever the SA's records say.
func Judge(f *Facts) *Report {
	j := &judge{Facts: f, r: &Report{Steps: []Step{}, Findings: []Finding{}, Notes: []string{}}}
	j.r.From.Name, j.r.To.Name = j.nameOf(f.From, f.from), j.nameOf(f.To, f.to)
	if f.PKey != 0 {
		j.r.PKey = f.PKey.String()
	}
	if f.ip != nil {
		j.conclude(j.withIP())
	} else {
		j.conclude(j.onFabric())
	}
	if j.r.Reason == mcast.OK && len(f.offIPoIB) > 0 {
		j.notef("%v has the address %v, which is in no subnet that this host has in partition %s. To try IP too, give the peer's address there",
			f.To, f.offIPoIB[0], j.r.PKey)
	}
	return j.r
}

func passed(layer Layer, format string, args ...any) Step {
	return Step{Layer: layer, Reason: mcast.OK, Message: fmt.Sprintf(format, args...)}
}

func failed(layer Layer, reason mcast.Reason, format string, args ...any) Step {
	return Step{Layer: layer, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func undecided(layer Layer, format string, args ...any) Step {
	return failed(layer, Unknown, format, args...)
}

func (s Step) advise(format string, args ...any) Step {
	s.hint = fmt.Sprintf(format, args...)
	return s
}

// show adds a step to the report.
func (j *judge) show(s Step) Step {
	j.r.Steps = append(j.r.Steps, s)
	return s
}

func (j *judge) find(code, message, hint string) {
	j.r.Findings = append(j.r.Findings, Finding{code, message, hint})
}

func (j *judge) notef(format string, args ...any) {
	j.r.Notes = append(j.r.Notes, fmt.Sprintf(format, args...))
}

// decisive returns the first step that failed, or else the first that is not known, or else the last.
func decisive(steps []Step) Step {
	if n := slices.IndexFunc(steps, Step.failed); n >= 0 {
		return steps[n]
	}
	if n := slices.IndexFunc(steps, func(s Step) bool { return s.Reason == Unknown }); n >= 0 {
		return steps[n]
	}
	return steps[len(steps)-1]
}

func (j *judge) conclude(verdict Step) {
	r, from, to := j.r, j.r.From.Name, j.r.To.Name
	r.Reason, r.Reachable, r.Hint = verdict.Reason, reachable(verdict.Reason), verdict.hint
	switch {
	case verdict.failed():
		r.Severity, r.Summary = finding.Critical, fmt.Sprintf("%s cannot reach %s: %s", from, to, verdict.Message)
	case verdict.Reason == Unknown:
		r.Severity, r.Summary = finding.Unknown, fmt.Sprintf("cannot tell whether %s can reach %s: %s", from, to, verdict.Message)
	default:
		r.Summary = fmt.Sprintf("%s can reach %s in partition %s", from, to, r.PKey)
		if len(r.Findings) > 0 {
			r.Severity, r.Hint = finding.Warning, r.Findings[0].Hint
			r.Summary += ", but "
			if len(j.alsoFails) > 0 {
				r.Summary += fmt.Sprintf("not in %s: ", text.List(j.alsoFails, 4))
			}
			r.Summary += r.Findings[0].Message
		}
		if !r.Pinged {
			r.Summary += "; no ping was sent"
		}
	}
	r.Summary = fmt.Sprintf("%v: %s", r.Severity, r.Summary)
}

// nameOf calls an end what the user called it, with its host if that was a number.
func (j *judge) nameOf(name Name, e end) string {
	known := ""
	switch {
	case name.Host != "" || name.isThisHost() || j.ip != nil && j.ip.viaRouter():
	case len(e.hosts) > 0:
		known = e.host()
	case len(e.ports) > 0:
		known = subnet.HostOf(e.ports[0].Node)
	}
	if known == "" {
		return name.String()
	}
	return fmt.Sprintf("%v (%s)", name, known)
}

// who names the host of a port within a sentence.
func (j *judge) who(p *port) string {
	name, e := j.To, j.to
	if slices.Contains(j.from.ports, p) {
		name, e = j.From, j.from
	}
	if name.isThisHost() || name.Host != "" && j.ip == nil {
		return name.String()
	}
	return cmp.Or(subnet.HostOf(p.Node), e.host(), "port "+p.GUID.String())
}

// place names a port of a node.
func place(x *subnet.Model, e subnet.End) string {
	return fmt.Sprintf("%s port %d", x.Label(e.Node, e.NodeGUID), e.Number)
}

// label names an adapter's port as exactly as is known.
func (j *judge) label(p *subnet.Port) string {
	switch own := j.fabric.From; {
	case p.Node != "":
		return place(j.fabric, p.End)
	case p.GUID == own.GUID:
		return fmt.Sprintf("%s/%d", own.Device, own.Number)
	}
	return "port " + p.GUID.String()
}

// edit adds to a change of a partition the way to make it.
func (j *judge) edit(p *partition, change, flags string) string {
	if j.omniPath {
		return change + ". On Omni-Path, that is set in opafm.xml"
	}
	return finding.Edit(change, p.pkey, flags)
}

// askElsewhere names a host that sees every port.
func (j *judge) askElsewhere() string {
	example := "the subnet manager's host"
	if sm := j.manager(); sm != nil {
		example = cmp.Or(subnet.HostOf(sm.Node), example)
	}
	arguments := j.argument(j.From, j.from) + " " + j.argument(j.To, j.to)
	if j.PKey != 0 {
		arguments += " --pkey " + j.PKey.String()
	}
	return fmt.Sprintf("ask on a full member of the default partition, such as %s: `ipoib-agent reach %s`", example, arguments)
}

// argument is how another host would name an end. That host may not know an address's name.
func (j *judge) argument(name Name, e end) string {
	switch {
	case name.isThisHost():
		return j.fabric.From.GUID.String()
	case e.guid != 0:
		return e.guid.String()
	case hostlist.IsName(e.host()):
		return e.host()
	}
	return name.String()
}
