package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/isolation"
	"ipoib-agent/sa"
)

// An edit is a change of partitions.conf, and what it does to the fabric.
type edit struct {
	*partitions.Edit
	before, after *partitions.Tables

	requests  []*request
	requestOf map[sa.PKey]*request
	owners    isolation.Owners
	// givenByGUID has the ports that any of the requests gives by GUID, and not by name.
	givenByGUID map[sa.GUID]bool

	// effects has one element for each partition whose members change, or whose P_Key the edit puts into slot 0 of some
	// port's P_Key table.
	effects []*effect
	moves   []move
	// talk says which ports can talk to each other before and after the edit. It is nil if the edit changes only
	// broadcast groups.
	talk *talk

	refusals []finding.Finding // why the edit would do harm; if there is any, the edit is not printed
}

// makeEdit works out the edit that the options ask for, if any.
func (p *Plan) makeEdit() error {
	if p.opts.IsEmpty() {
		return nil
	}
	e := &edit{before: p.config.Tables(p.opts.SMPort), requestOf: map[sa.PKey]*request{}, givenByGUID: map[sa.GUID]bool{}}
	if err := p.findRequests(e); err != nil {
		return err
	}
	changes := make([]partitions.Change, len(e.requests))
	for i, r := range e.requests {
		changes[i] = r.Change
		e.requestOf[r.PKey] = r
		maps.Copy(e.givenByGUID, r.byGUID)
	}

	var err error
	e.Edit, err = p.config.Edit(p.opts.SMPort, changes...)
	if err != nil && p.onlyTriesRate() {
		p.cannotEdit = err
		return nil
	}
	if err != nil {
		return err
	}
	p.edit = e
	e.after = e.After.Tables(p.opts.SMPort)
	if !p.opts.concernsMembers() {
		return nil
	}
	ports := p.portsOfEdit()
	p.findEffects(ports)
	e.talk, err = p.newTalk(ports)
	return err
}

func (p *Plan) findRequests(e *edit) error {
	if p.opts.MeetExpect || p.isGuarded() {
		if err := p.requireWholeView("an edit that " + p.opts.Expect.Path + " must check"); err != nil {
			return err
		}
		e.owners = isolation.FindOwners(p.fabric.Model, p.fabric.names, p.opts.Expect)
	}
	if p.opts.MeetExpect {
		requests, err := p.requestsOfFile(e)
		e.requests = requests
		return err
	}
	r, err := p.requestOfFlags(e)
	e.requests = []*request{r}
	return err
}

// isGuarded reports whether the edit must be checked for breaking the isolation of tenants. That is so if the expect
// file has tenants and the edit may add members.
func (p *Plan) isGuarded() bool {
	return p.opts.Expect.HasTenants() && (p.opts.MeetExpect || len(p.opts.Add) > 0)
}

// onlyTriesRate reports whether there is a topology and the options ask for nothing but a rate. That rate can be
// judged against the topology even if partitions.conf cannot be edited.
func (p *Plan) onlyTriesRate() bool {
	rest := p.opts
	rest.Rate = 0
	return rest.IsEmpty() && p.fabric != nil
}

// exposesTenant reports whether the edit keeps an unidentified port as a member, although nobody asked for it, where a
// tenant could talk to it. That is so for any kept member of a tenant's own partition, even one that is off. It is also
// so for a port on the fabric that stays a full member of the default partition while the others are limited.
func (p *Plan) exposesTenant() bool {
	for _, r := range p.edit.requests {
		if len(r.kept) == 0 {
			continue
		}
		if r.tenant() != "" {
			return true
		}
		isPresent := func(guid sa.GUID) bool { return !p.isAbsent(guid) }
		keptAreFull := r.PKey == sa.DefaultPKey && *r.Others == partitions.Limited
		if keptAreFull && p.isGuarded() && slices.ContainsFunc(r.kept, isPresent) {
			return true
		}
	}
	return false
}

// title returns the words for a partition in a message, with the name that it has in the edited partitions.conf. It
// returns only the P_Key if that file has no such partition.
func (e *edit) title(pkey sa.PKey) string {
	if part := e.After.Find(pkey); part != nil {
		return title(part)
	}
	return pkey.String()
}

func title(p *partitions.Partition) string { return fmt.Sprintf("%s (P_Key %v)", p.Name, p.PKey) }

// noRuleFor returns a message that says that a P_Key has no partition. The message lists the existing partitions,
// since the P_Key may be mistyped.
func (p *Plan) noRuleFor(pkey sa.PKey) string {
	var names []string
	for _, known := range p.config.Partitions {
		names = append(names, fmt.Sprintf("%v (%s)", known.PKey, known.Name))
	}
	if p.fromTables {
		return fmt.Sprintf("no port of the snapshot has P_Key %v; its partitions are %s", pkey, text.List(names, 10))
	}
	return fmt.Sprintf("%s has no rule for P_Key %v; its partitions are %s",
		cmp.Or(p.config.Name, "OpenSM's default"), pkey, text.List(names, 10))
}
