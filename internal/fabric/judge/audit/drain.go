package audit

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
)

// TimeToJoin is how long to wait before auditing again to confirm that a host is out of its group. Linux retries a
// failed join after at most 16 s, so a host that can join has done so by then.
const TimeToJoin = 20 * time.Second

// A HostList is the hosts to drain.
type HostList struct {
	Hosts    string   // a host list as Slurm writes it, such as "gpu[01-04]"
	Remarks  []string // sentences that say why the list of hosts to drain may be misleading
	Severity finding.Severity
}

// HostList returns the hosts to drain. It lists a host as out of its broadcast group only if two audits in a row find
// it out, since a host that is only slow to join looks like one that cannot join. It lists none as out if so many are
// out that the fabric must be at fault, or if hosts are still rejoining after three further audits. Hosts that --rate
// or --mtu would lock out are always listed. The function lookAgain must wait for TimeToJoin and then audit the fabric
// again. It is nil for a saved snapshot, whose hosts are listed unconfirmed.
func (r *Report) HostList(lookAgain func() (*Report, error)) (HostList, error) {
	const mostLooks = 3
	earlier := r
	for looks := 0; ; looks++ {
		out := r.hosts.out
		switch {
		case r.hosts.isFabricsFault():
			return r.listNone(fmt.Sprintf("%s of %s are out, so the cause is in the fabric, "+
				"such as a subnet manager that has just restarted",
				text.Thousands(len(out)), text.Count(r.hosts.among, "host", "hosts"))), nil
		case len(out) == 0:
			return r.list(nil), nil
		case lookAgain == nil:
			return r.list(out,
				"a saved snapshot allows no second look, so a host that was only slow to join may be listed"), nil
		case looks > 0 && len(earlier.hosts.out) > 0 && len(without(earlier.hosts.out, out)) == 0:
			return r.listConfirmed(earlier), nil
		case looks == mostLooks:
			return r.listNone("hosts were still coming and going at the last look; try again in a minute"), nil
		}
		later, err := lookAgain()
		if err != nil {
			return HostList{}, err
		}
		earlier, r = r, later
	}
}

// isFabricsFault reports whether more than four hosts, and more than half of those judged, are out of their groups. The
// cause is then taken to be in the fabric, and not in each host.
func (c candidates) isFabricsFault() bool {
	const few = 4
	return len(c.out) > few && 2*len(c.out) > c.among
}

// without returns the names of the hosts that are in the map hosts and not in the map others.
func without(hosts, others map[string]string) []string {
	var names []string
	for key, name := range hosts {
		if _, found := others[key]; !found {
			names = append(names, name)
		}
	}
	return names
}

func (r *Report) listConfirmed(earlier *Report) HostList {
	fresh := without(r.hosts.out, earlier.hosts.out)
	if fresh == nil {
		return r.list(earlier.hosts.out)
	}
	return r.list(earlier.hosts.out, "not listed: "+hostlist.Describe(fresh)+", because only the last look found them out")
}

func (r *Report) listNone(why string) HostList {
	list := r.list(nil, "no host is listed as out: "+why)
	list.Severity = finding.Unknown
	return list
}

func (r *Report) list(out map[string]string, remarks ...string) HostList {
	return HostList{
		Hosts:    hostlist.Fold(slices.AppendSeq(slices.Clone(r.hosts.lockedOut), maps.Values(out))),
		Remarks:  slices.Concat(remarks, r.hosts.remarks, r.Doubts()),
		Severity: r.Severity,
	}
}

// Doubts returns a sentence for each thing that the audit could not see, and that may hide a fault.
func (r *Report) Doubts() []string {
	var doubts []string
	for _, entry := range r.Unjudged {
		if !r.isBlind {
			doubts = append(doubts, "not judged: "+entry.Message)
		}
	}
	for _, caveat := range r.Caveats {
		if caveat.Severity != finding.OK {
			doubts = append(doubts, caveat.Sentences())
		}
	}
	return doubts
}
