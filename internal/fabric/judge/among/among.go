// Package among tells whether all hosts of a set can talk to each other, on every rail, and names the hosts that
// differ. Each host is compared with the majority of the hosts of its kind (see hostset.Kind), which are called its
// "like hosts". Judge is a pure function of the facts that package trace has read.
package among

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A Question is what the user asked. All but Hosts may be left zero.
type Question struct {
	Hosts []expectfile.Selector // each names hosts, and perhaps one adapter of each
	PKey  sa.PKey
	// RDMA asks about RDMA and not IPoIB: broadcast groups are ignored, and each port uses the P_Key in its slot 0.
	RDMA bool

	Since  *subnet.Model    // an earlier snapshot to compare with, or nil
	Expect *expectfile.File // the expect file, which says what the fabric should be, or nil
}

// Find looks up the question's host names in a snapshot of the fabric, and returns the hosts that it finds.
func (q *Question) Find(m *subnet.Model) *hostset.Set { return q.roll(m).set }

// Needs returns the SA queries that are needed to check the hosts against the expect file, or nil without such a file.
// It keeps only the queries that find a record on a healthy fabric, since OpenSM logs those that find none.
func (q *Question) Needs(m *subnet.Model) []subnet.Need {
	if q.Expect == nil {
		return nil
	}
	needs := expect.Needs(q.forFile())(m)
	return slices.DeleteFunc(needs, func(need subnet.Need) bool { return !need.Expected })
}

// A roll is the result of looking up a Question's host names on the fabric: the hosts that were found, and the names
// that were not.
type roll struct {
	names *expect.Names
	set   *hostset.Set

	asked []string // each host once, as it was first written
	// spelling maps a host's hostlist.Key to its name as the user first wrote it.
	spelling map[string]string
	selected map[string][]expectfile.Selector // the user's selectors for each host, keyed by hostlist.Key of its name
	notFound []expect.Match                   // the missing hosts, and the missing adapters of hosts that were found
}

func (q *Question) roll(m *subnet.Model) *roll {
	r := &roll{names: expect.NewNames(m), spelling: map[string]string{}, selected: map[string][]expectfile.Selector{}}
	r.names.Recall(q.Since, nil)
	ports := map[string][]*subnet.Port{}
	for _, selector := range q.Hosts {
		for _, match := range r.names.Resolve(selector) {
			key := hostlist.Key(match.Host)
			if r.spelling[key] == "" {
				r.spelling[key] = match.Host
				r.asked = append(r.asked, match.Host)
			}
			r.selected[key] = append(r.selected[key], selector)
			if match.State != expect.Found {
				r.notFound = append(r.notFound, match)
			}
			for _, port := range match.Ports {
				if !slices.Contains(ports[key], port) {
					ports[key] = append(ports[key], port)
				}
			}
		}
	}
	var hosts []*hostset.Host
	for _, name := range r.asked {
		if found := ports[hostlist.Key(name)]; found != nil {
			hosts = append(hosts, hostset.NewHost(name, found))
		}
	}
	r.set = hostset.New(hosts)
	return r
}

// covers reports whether the user's selectors include the port of a host that has this adapter name and number.
func (r *roll) covers(host, adapter string, number int) bool {
	fits := func(s expectfile.Selector) bool { return s.Fits(adapter, number) }
	return slices.ContainsFunc(r.selected[hostlist.Key(host)], fits)
}

// A judge holds the working state of one call of Judge: the question, the facts, and the report that is being built.
type judge struct {
	*Question
	*hostset.Facts
	*roll
	report *Report

	byFile     *expect.Verdict // the verdict against the expect file; empty if there is no such file
	judged     []*partition    // the partitions that are checked, smallest first
	passedOver []*partition    // the partitions that have ports of these hosts, but are not checked
	// causes has the cause of each fault that was added so far, so that no cause is reported twice.
	causes map[cause]bool
	// lacking has the hostlist.Key of each host that is known to lack a port.
	lacking map[string]bool
	ties    []tie
}

// Judge returns the verdict on a set of hosts.
func Judge(facts *hostset.Facts, q *Question) *Report {
	j := &judge{
		Question: q,
		Facts:    facts,
		roll:     q.roll(facts.Fabric),
		report:   newReport(q.RDMA),
		byFile:   new(expect.Verdict),
		causes:   map[cause]bool{},
		lacking:  map[string]bool{},
	}
	if doubt := j.doubtOfAll(); doubt != nil {
		j.doubtSet(doubt.Message, doubt.Hint)
		j.conclude(subnet.Unknown)
		return j.report
	}
	if q.Expect != nil {
		j.byFile = expect.Judge(j.Fabric, q.forFile())
	}
	j.choosePartitions()

	// The order of these steps matters. Only the first fault that is found for one underlying cause is reported (see
	// Fault.causes), so a fault must be looked for before the faults that may follow from it.
	j.judgeAbsentHosts()
	j.judgeMissingPorts()
	j.addFaultsOfFile(expect.Absent, expect.PortMissing)
	for _, p := range j.judged {
		p.judgePorts()
		p.judgePaths()
	}
	j.judgeHostsLeftOut()
	j.judgeLinks()
	j.judgeCabling()
	j.addFaultsOfFile(j.codesOfFile()...)

	j.judgeTenants()
	j.noteTies()
	j.noteWhatWasNotSeen()
	j.report.grid = j.drawGrid()
	j.conclude(j.reachable())
	return j.report
}

// doubtOfAll returns the reason why no host can be judged at all, such as an SA that stopped answering, or nil.
func (j *judge) doubtOfAll() *finding.Finding {
	if doubt := j.Fabric.Doubt(subnet.SomePorts | subnet.Steady); doubt != nil {
		return doubt
	}
	if j.Failure != nil {
		message := fmt.Sprintf("the SA gave no answer about paths (%v)", j.Failure)
		return &finding.Finding{Message: message, Hint: "try again"}
	}
	if j.RDMA && !j.Fabric.From.Keyed {
		return j.Fabric.Doubt(subnet.AllTables)
	}
	return nil
}

func (j *judge) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(j.report.Notes, note) {
		j.report.Notes = append(j.report.Notes, note)
	}
}

func (j *judge) noteWhatWasNotSeen() {
	if doubt := j.Fabric.Doubt(subnet.OneSubnet); doubt != nil {
		j.notef("%s", doubt.Sentences())
	}
	if doubt := j.Fabric.Doubt(subnet.Links); doubt != nil {
		j.doubtSet(doubt.Message, doubt.Hint)
	}
	for _, caveat := range j.Fabric.Caveats(subnet.AllTables, 0, func(string) bool { return false }) {
		if caveat.Code == string(subnet.KeyIgnored) {
			j.notef("%s", caveat.Sentences())
		}
	}
	for _, port := range j.set.Ports {
		if !j.Fabric.IsSettled(port.GUID) {
			j.doubt(j.faultAt(port, "", "changed while the SA was being asked", "try again"))
		}
	}
	if len(j.asked) == 1 {
		j.notef("the set has only one host, so there are no others to compare it with")
	}
}
