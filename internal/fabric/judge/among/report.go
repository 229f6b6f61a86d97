package among

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// These are values of Fault.Reason. The other values are the fault codes of package expect.
const (
	linkDegraded = string(mcast.LinkDegraded)
	noPath       = "no_path"
)

// A Report is the verdict on whether a set of hosts can all talk to each other. Scripts read its JSON form.
type Report struct {
	Reachable *bool            `json:"reachable,omitempty"` // whether the hosts can all talk; nil if that is not known
	Severity  finding.Severity `json:"severity"`
	Summary   string           `json:"summary"`

	// PKey is the P_Key of the smallest partition that was checked, which is Partitions[0].
	PKey       string   `json:"pkey,omitempty"`
	Partitions []string `json:"partitions"` // the P_Keys that were checked, the partition with the fewest members first
	RDMA       bool     `json:"rdma,omitempty"`
	Pinged     bool     `json:"pinged"` // always false, since no ping is sent for a set of hosts
	Hosts      int      `json:"hosts"`  // how many hosts the user asked about
	Ports      int      `json:"ports"`  // how many ports of those hosts were found on the fabric

	Faults []Fault `json:"faults"`
	// Unjudged has the faults that could be neither confirmed nor ruled out.
	Unjudged []Fault  `json:"unjudged"`
	Notes    []string `json:"notes"`

	grid grid
}

// newReport returns an empty Report whose lists are not nil, so that its JSON has [] and never null.
func newReport(rdma bool) *Report {
	return &Report{RDMA: rdma, Partitions: []string{}, Faults: []Fault{}, Unjudged: []Fault{}, Notes: []string{}}
}

// A Fault concerns one port, or a whole host if it has no Adapter. A Fault in Report.Unjudged may also concern the
// whole set, and then names no host.
type Fault struct {
	expect.Port
	Reason string `json:"reason,omitempty"`
	PKey   string `json:"pkey,omitempty"`
	// Message does not name the host, so that equal faults of several hosts can be merged into one sentence.
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`

	rail       string // empty for a whole host
	isSentence bool   // Message is a whole sentence from package expect, and already names the hosts
}

// A cause identifies one underlying problem of a port or host, so that the problem is reported once. For example,
// a port with a bad cable is slow, degraded and out of its groups, but gets only one fault.
type cause struct {
	host, rail string
	class      string
}

func (f *Fault) causes() []cause {
	classes := []string{"use"}
	switch f.Reason {
	case expect.Absent, expect.PortMissing:
		classes = []string{"presence"}
	case expect.PortSlow, linkDegraded:
		classes = []string{"link"}
	case expect.PortTooSlow:
		classes = []string{"use", "link"}
	case expect.RailsCrossed:
		classes = []string{"cabling"}
	case expect.NotInPartition, expect.NotFull, expect.NoGroup:
		classes = []string{f.PKey}
	}
	var causes []cause
	for _, class := range classes {
		causes = append(causes, cause{host: hostlist.Key(f.Host), rail: f.rail, class: class})
	}
	return causes
}

// faultAt returns a fault of a port.
func (j *judge) faultAt(port *hostset.Port, reason, message, hint string) Fault {
	f := Fault{Port: expect.NewPort(j.Fabric, port.Port), Reason: reason, Message: message, Hint: hint}
	f.rail = port.Rail.Name
	f.Host = port.Host.Name
	return f
}

// faultOf returns a fault of a whole host.
func faultOf(host, reason, message, hint string) Fault {
	return Fault{Port: expect.Port{Host: host}, Reason: reason, Message: message, Hint: hint}
}

// add puts a fault in the report, unless the same port or host already has a fault for the same underlying problem,
// such as a bad link.
func (j *judge) add(f Fault) {
	causes := f.causes()
	if j.causes[causes[0]] {
		return
	}
	for _, c := range causes {
		j.causes[c] = true
	}
	if f.Reason == expect.PortMissing {
		j.lacking[hostlist.Key(f.Host)] = true
	}
	j.report.Faults = append(j.report.Faults, f)
}

// doubt adds to Report.Unjudged a fault that could not be ruled out.
func (j *judge) doubt(f Fault) { j.report.Unjudged = append(j.report.Unjudged, f) }

// doubtSet adds to Report.Unjudged an open question that concerns the whole set of hosts, and not one host.
func (j *judge) doubtSet(message, hint string) {
	j.doubt(Fault{Message: text.Clean(message), Hint: hint})
}

// conclude finishes the report: it sorts the faults, and sets the counts, the severity and the summary line.
func (j *judge) conclude(reachable subnet.Answer) {
	r := j.report
	r.Hosts = len(j.asked)
	r.Ports = len(j.set.Ports)
	for _, p := range j.judged {
		r.Partitions = append(r.Partitions, p.pkey.String())
		r.PKey = r.Partitions[0]
	}
	slices.SortStableFunc(r.Faults, func(a, b Fault) int {
		return cmp.Or(len(a.Host)-len(b.Host), strings.Compare(a.Host, b.Host), hostset.CompareRails(a.rail, b.rail))
	})
	if reachable != subnet.Unknown {
		r.Reachable = new(reachable == subnet.Yes)
	}

	hosts := text.Count(r.Hosts, "host", "hosts")
	var summary string
	switch {
	case reachable == subnet.No:
		r.Severity = finding.Critical
		summary = fmt.Sprintf("not all of %s can talk%s", hosts, r.where())
	case len(r.Unjudged) > 0:
		r.Severity = finding.Unknown
		doubt := fold(r.Unjudged)[0].sentence()
		summary = fmt.Sprintf("cannot tell whether %s can talk%s on every rail: %s", hosts, r.where(), doubt)
	case len(r.Faults) > 0:
		r.Severity = finding.Warning
		summary = fmt.Sprintf("%s can talk%s, but there %s", hosts, r.where(), r.countFaults())
	default:
		ports := text.Count(r.Ports, "port", "ports")
		summary = fmt.Sprintf("%s can talk%s, and no fault was found on %s", hosts, r.where(), ports)
	}
	if len(r.Faults) > 0 && r.Severity == finding.Unknown {
		summary += "; and there " + r.countFaults()
	}
	if len(r.Faults) > 0 {
		summary += ": " + r.brief()
	}
	r.Summary = fmt.Sprintf("%v: %s; no traffic was sent", r.Severity, summary)
}

func (r *Report) countFaults() string {
	if len(r.Faults) == 1 {
		return "is 1 fault"
	}
	return fmt.Sprintf("are %s faults", text.Thousands(len(r.Faults)))
}

func (r *Report) where() string {
	var words string
	if r.RDMA {
		words = " by RDMA"
	}
	if len(r.Partitions) > 0 {
		words += " in " + text.List(r.Partitions, 4)
	}
	return words
}

// brief returns the first few faults in a short form for the summary line, such as "gpu019 mlx5_3 (not_in_partition)".
func (r *Report) brief() string {
	const most = 3
	var parts []string
	for _, like := range fold(r.Faults) {
		part := fmt.Sprintf("%s (%s)", like.subject(), like[0].Reason)
		if !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return text.List(parts, most)
}

// HostList returns the hosts that have a fault, as Slurm writes them.
func (r *Report) HostList() string {
	hosts := make([]string, len(r.Faults))
	for i, f := range r.Faults {
		hosts[i] = f.Host
	}
	return hostlist.Fold(hosts)
}

// Doubts returns a sentence for each thing that could not be judged.
func (r *Report) Doubts() []string {
	var sentences []string
	for _, like := range fold(r.Unjudged) {
		sentences = append(sentences, "cannot tell: "+like.sentence())
	}
	return sentences
}
