package expect

import (
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/items"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A cause is the key by which faults are grouped. All hosts whose faults have the same cause share one Entry of the
// verdict.
type cause struct {
	code   string
	pkey   sa.PKey
	detail string // any further text that puts faults with the same code and P_Key into separate entries
	doubt  string // the message of the doubt, if the entry is unjudged
}

// A draft is an Entry of the verdict to which hosts and ports are still being added.
type draft struct {
	cause
	severity finding.Severity
	// word returns the message and the hint of the entry. It is set only for a definite fault, and not for one that
	// could not be judged.
	word func(*draft) (message, hint string)

	// hosts has the names of the entry's hosts. The value is true if this fault is a reason to drain the host.
	hosts   map[string]bool
	present []*subnet.Port
	missing []Port
	also    []string
	// general is true for an entry about the fabric or a partition as a whole, which is reported even if it names no
	// host and no port.
	general bool

	doubt *Doubt
	// doubts has each Doubt whose Ports have already been added to suspects.
	doubts   map[*Doubt]bool
	suspects map[*subnet.Port]bool // the ports that may belong to the entry's hosts, but whose names are in doubt
}

func (j *judge) draftOf(c cause) *draft {
	if j.byCause[c] == nil {
		j.byCause[c] = &draft{cause: c, severity: finding.Warning, hosts: map[string]bool{}}
		j.drafts = append(j.drafts, j.byCause[c])
	}
	return j.byCause[c]
}

// unmet returns the draft entry for a definite fault, and creates it if need be. It makes the entry critical if the
// fault is a reason to drain a host. word will write the entry's message and hint, unless an earlier call for the same
// cause has already given a function for that.
func (j *judge) unmet(c cause, word func(*draft) (message, hint string)) *draft {
	d := j.draftOf(c)
	if d.word == nil {
		d.word = word
	}
	if drains(c.code) {
		d.severity = finding.Critical
	}
	return d
}

// unjudged returns the draft entry for a fault that the snapshot can neither confirm nor rule out, and creates the
// entry if need be. doubt says why the fault cannot be judged.
func (j *judge) unjudged(code string, pkey sa.PKey, doubt *Doubt) *draft {
	d := j.draftOf(cause{code: code, pkey: pkey, doubt: doubt.Message})
	if d.doubt == nil {
		d.doubt = doubt
		d.doubts = map[*Doubt]bool{}
		d.suspects = map[*subnet.Port]bool{}
	}
	if !d.doubts[doubt] {
		d.doubts[doubt] = true
		for _, port := range doubt.Ports {
			d.suspects[port] = true
		}
	}
	return d
}

// addHost adds a host to the draft entry d, unless Question.Only excludes the host. The missing ports are added only if
// the host was not in d yet. If drain is true, the host is marked for draining, unless it is optional or may be
// booting. That mark puts it on the drain list only if d is a definite fault of a kind that drains hosts.
func (j *judge) addHost(d *draft, h *host, drain bool, missing ...Port) {
	if !j.wants(h.Host) {
		return
	}
	if _, added := d.hosts[h.Host]; !added {
		for _, port := range missing {
			port.Host = h.Host
			d.missing = append(d.missing, port)
		}
	}
	d.hosts[h.Host] = d.hosts[h.Host] || drain && !h.isOptional() && !h.mayBeBooting()
}

// addPort records in the draft entry d that a port, and so its host, has the entry's fault. It does nothing if
// Question.Only excludes the host.
func (j *judge) addPort(d *draft, port *subnet.Port) {
	name := j.nameOf(port)
	if !j.wants(name) {
		return
	}
	d.present = append(d.present, port)
	if h := j.hostOf(port); h != nil {
		j.addHost(d, h, true)
	} else if name != "" {
		d.hosts[name] = !port.HasFactoryDescription()
	}
}

// mayBeBooting reports whether one of a host's ports still has its factory node description, as it does until the
// booting host writes its name there.
func (h *host) mayBeBooting() bool {
	return slices.ContainsFunc(h.Ports, (*subnet.Port).HasFactoryDescription)
}

// explains records that the fault with this code is a consequence of the draft's fault, and so gets no entry of its
// own.
func (d *draft) explains(code string) {
	if !slices.Contains(d.also, code) {
		d.also = append(d.also, code)
	}
}

func (d *draft) hostNames() []string {
	return sortNames(slices.AppendSeq([]string{}, maps.Keys(d.hosts)))
}

func (d *draft) drainList() []string {
	return slices.DeleteFunc(d.hostNames(), func(name string) bool { return !d.hosts[name] })
}

// publish turns a draft into an Entry of the verdict. It drops a draft that has no hosts and no ports, as when
// Question.Only excludes them all, unless the draft is about the fabric in general.
func (j *judge) publish(d *draft) {
	if len(d.hosts) == 0 && len(d.present) == 0 && !d.general {
		return
	}
	d.present = items.Distinct(d.present)
	ports := slices.Clone(d.missing)
	for _, port := range items.Distinct(slices.AppendSeq(slices.Clone(d.present), maps.Keys(d.suspects))) {
		ports = append(ports, j.describe(port))
	}
	entry := newEntry(finding.Finding{Code: d.code, Severity: d.severity}, d.pkey, ports)
	entry.Hosts = d.hostNames()
	if d.doubt != nil {
		entry.Severity = finding.Unknown
		entry.Reason = d.doubt.Reason
		entry.Message = j.wordDoubt(d)
		entry.Hint = d.doubt.Hint
		j.verdict.Unjudged = append(j.verdict.Unjudged, entry)
		j.publishRemainder(d)
		return
	}
	entry.Message, entry.Hint = d.word(d)
	entry.Also = d.also
	if drains(d.code) {
		entry.Drain = d.drainList()
	}
	j.verdict.Unmet = append(j.verdict.Unmet, entry)
}

// publishRemainder may add a definite fault such as "at least 3 of these hosts are not on the fabric" to the verdict.
// It does so only if d lists hosts that seem to be absent or to lack a port, but that may own one of the adapters
// without a host name. Each adapter is in only one host, so if the hosts outnumber those adapters, the excess certainly
// has the fault. No host goes on the drain list, because any one of them may be a host that is only booting.
func (j *judge) publishRemainder(d *draft) {
	if d.doubt.Message != someUnnamed || j.unsteady != nil || d.code != Absent && d.code != PortMissing {
		return
	}
	adapters := map[sa.GUID]bool{}
	for port := range d.suspects {
		adapters[port.NodeGUID] = true
	}
	candidates := d.drainList()
	count := len(candidates) - len(adapters)
	if count <= 0 {
		return
	}
	fault, hint := number(count, "is", "are")+" not on the fabric", finding.PowerOrCable
	if d.code == PortMissing {
		fault, hint = number(count, "lacks", "lack")+" a port", finding.Replug
	}
	entry := newEntry(finding.Finding{Code: d.code, Severity: finding.Critical, Hint: hint}, 0, nil)
	entry.AtLeast = count
	entry.Message = fmt.Sprintf("at least %s of %s %s, since only %s no host", text.Thousands(count),
		foldHosts(candidates), fault, text.Count(len(adapters), "adapter names", "adapters name"))
	j.verdict.Unmet = append(j.verdict.Unmet, entry)
}
