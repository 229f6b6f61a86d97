package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A request is the change that is asked of one partition, with its names turned into GUIDs.
type request struct {
	partitions.Change
	// entry is the partition's entry in the expect file, or nil if it has none.
	entry *expectfile.Partition

	index map[sa.GUID]int // the position of each port in Ports
	// byGUID has the ports that the user gave by their GUID.
	byGUID map[sa.GUID]bool
	named  map[sa.GUID]bool // the ports that were given by a name

	skipped []skip // the given names for which the topology has no port
	// kept has the GUIDs that partitions.conf makes members before the edit, that nobody asked for, and that keep their
	// membership because their hosts cannot be identified. They need not be on the fabric.
	kept []sa.GUID
	// spared has the ports that remain full members of the default partition, although the selector "*" makes all other
	// ports limited members. They are the ports of subnet managers, of hosts that monitor the fabric, and of the host
	// that took the snapshot.
	spared []sa.GUID
}

// A skip is a host or adapter name for which the topology has no port, and the membership that was asked for it.
type skip struct {
	expect.Match
	membership partitions.Membership
}

func (p *Plan) newRequest(change partitions.Change) *request {
	r := &request{
		Change: change,
		entry:  p.opts.Expect.Partition(change.PKey),
		index:  map[sa.GUID]int{},
		byGUID: map[sa.GUID]bool{},
		named:  map[sa.GUID]bool{},
	}
	if r.entry != nil {
		r.Name = cmp.Or(r.entry.Name, r.entry.Tenant)
	}
	return r
}

// tenant returns the tenant that owns the request's partition according to the expect file, or "".
func (r *request) tenant() string {
	if r.entry == nil {
		return ""
	}
	return r.entry.Tenant
}

func (r *request) has(guid sa.GUID) bool {
	_, found := r.index[guid]
	return found
}

// ask records in the request that a port should have this membership. It fails if the request already has a different
// membership for the port.
func (p *Plan) ask(r *request, guid sa.GUID, membership partitions.Membership) error {
	i, repeated := r.index[guid]
	if !repeated {
		p.put(r, guid, membership)
		return nil
	}
	name := cmp.Or(p.fabric.comment(guid), guid.String())
	earlier := r.Ports[i].Membership
	switch {
	case earlier == membership:
		return nil
	case min(earlier, membership) == partitions.NotMember:
		return fmt.Errorf("%s is to be both added and removed", name)
	default:
		return fmt.Errorf("%s is given as both full and limited", name)
	}
}

func (p *Plan) put(r *request, guid sa.GUID, membership partitions.Membership) {
	r.index[guid] = len(r.Ports)
	r.Ports = append(r.Ports, partitions.Port{GUID: guid, Membership: membership, Comment: p.fabric.comment(guid)})
}

// addMember adds to the request the ports that one selector names. A GUID is accepted even if it is not in the
// topology.
func (p *Plan) addMember(r *request, member expectfile.Member) error {
	switch {
	case member.GUID != 0:
		r.byGUID[member.GUID] = true
		return p.ask(r, member.GUID, member.Membership)
	case p.fabric == nil && member.Everyone:
		return errors.New(`"*" needs --topology, which shows the ports that must keep what they have`)
	case p.fabric == nil:
		return fmt.Errorf("%.80q is not a port GUID such as 0x0002c90300a1b2c3; for host names, give --topology",
			member.Text)
	case member.Everyone && r.Others != nil && *r.Others != member.Membership:
		return errors.New(`"*" is given twice, for different things`)
	case member.Everyone:
		r.Others = new(member.Membership)
		return nil
	}
	for _, match := range p.fabric.names.Resolve(member.Selector) {
		if match.State != expect.Found {
			r.skipped = append(r.skipped, skip{match, member.Membership})
		}
		for _, port := range match.Ports {
			if port.GUID == 0 {
				return fmt.Errorf("the topology gives no port GUID for %s: run a newer ibnetdiscover", match.Host)
			}
			r.named[port.GUID] = true
			if err := p.ask(r, port.GUID, member.Membership); err != nil {
				return err
			}
		}
	}
	return nil
}

// requestOfFlags builds the request from --add, --remove and the group's flags such as --rate. It fails if a name
// matches no port of the topology.
func (p *Plan) requestOfFlags(e *edit) (*request, error) {
	r := p.newRequest(p.opts.Change)
	if err := p.addAll(r, p.opts.Add); err != nil {
		return nil, fmt.Errorf("--add: %w", err)
	}
	leaving := make([]expectfile.Member, len(p.opts.Remove))
	for i, selector := range p.opts.Remove {
		leaving[i] = expectfile.Member{Selector: selector, Membership: partitions.NotMember}
	}
	if err := p.addAll(r, leaving); err != nil {
		return nil, fmt.Errorf("--remove: %w", err)
	}
	if r.Others == nil {
		return r, nil
	}
	if err := p.requireWholeView(`"*"`); err != nil {
		return nil, err
	}
	if r.PKey == sa.DefaultPKey {
		p.spareManagers(r, e)
	}
	p.addUnnamedPorts(r, e, *r.Others == partitions.NotMember)
	return r, nil
}

func (p *Plan) addAll(r *request, members []expectfile.Member) error {
	for _, member := range members {
		if err := p.addMember(r, member); err != nil {
			return err
		}
	}
	if len(r.skipped) == 0 {
		return nil
	}
	return p.unknownNames(r.skipped)
}

// unknownNames returns an error that explains why the first of the skipped names matches no port.
func (p *Plan) unknownNames(skipped []skip) error {
	first := skipped[0]
	switch first.State {
	case expect.Contested:
		return fmt.Errorf("%s is ambiguous, as several machines may have that name; give the GUIDs that you mean: %s",
			first.Host, describePorts(first.Doubt.Ports))
	case expect.NoAdapter:
		return fmt.Errorf("the topology has no port %s, only %s",
			first.Name, describePorts(p.fabric.names.Host(first.Host).Ports))
	}
	var hosts []string
	for _, name := range skipped {
		if name.State == expect.NotFound {
			hosts = append(hosts, name.Host)
		}
	}
	cause := "is it mistyped, is the host down, or does its node description lack the name?"
	if p.fabric.isPartial() {
		cause = "the topology shows only a part of the fabric."
	}
	return fmt.Errorf("no port of the topology is named %s: %s A port can also be given by its GUID, with 0x",
		text.List(slices.Collect(hostlist.Entries(hostlist.Fold(hosts))), 10), cause)
}

func describePorts(ports []*subnet.Port) string {
	var words []string
	for _, port := range ports {
		words = append(words, fmt.Sprintf("%v (%s)", port.GUID, endName(port.End)))
	}
	return text.List(words, 10)
}

// requireWholeView returns an error unless the topology shows every port with its GUID. An edit needs that if it also
// affects ports that the user did not name.
func (p *Plan) requireWholeView(what string) error {
	if p.fabric == nil {
		return fmt.Errorf("%s needs --topology, to find the ports of each host: "+
			"save one with `ipoib-agent fabric --save`", what)
	}
	if doubt := p.fabric.doubtOfPorts(); doubt != nil {
		return fmt.Errorf("%s needs a topology that shows every port, but %s", what, doubt.Sentences())
	}
	if port := p.fabric.Port(0); port != nil {
		return fmt.Errorf("%s needs port GUIDs, but the topology gives none for %q: run a newer ibnetdiscover",
			what, port.Node)
	}
	return nil
}

// spareManagers keeps some ports full members of the default partition when "*" lowers all others, by listing their
// GUIDs. These are the ports of the subnet managers, of the hosts that watch the fabric, and the port that took the
// topology, all of which must reach every port. It skips a port that the request names, or that is not full now.
func (p *Plan) spareManagers(r *request, e *edit) {
	var guids []sa.GUID
	for _, port := range p.vitalPorts() {
		guids = append(guids, port.guid)
	}
	now := e.before.Roster(sa.DefaultPKey)
	for _, guid := range append(guids, p.watcherPorts()...) {
		if p.fabric.Port(guid) != nil && !r.has(guid) && now.Of(guid) == partitions.Full && *r.Others != partitions.Full {
			p.put(r, guid, partitions.Full)
			r.spared = append(r.spared, guid)
		}
	}
}

// watcherPorts returns the ports of the hosts that the configuration names as watchers.
func (p *Plan) watcherPorts() []sa.GUID {
	var guids []sa.GUID
	for _, host := range p.opts.Watchers {
		for _, port := range p.fabric.names.Host(host).Ports {
			guids = append(guids, port.GUID)
		}
	}
	return guids
}
