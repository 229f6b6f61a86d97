package plan

import (
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

type jsonEdit struct {
	Refused  string            `json:"refused,omitzero"`
	Refusals []finding.Finding `json:"refusals,omitempty"`

	Warnings []string `json:"warnings,omitempty"`
	Changes  []string `json:"changes,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	Apply    string   `json:"apply,omitzero"`
	Steps    string   `json:"steps,omitzero"`

	Partitions []*jsonMembers `json:"partitions,omitempty"`
	NewPaths   []jsonPath     `json:"new_paths,omitempty"`
}

// jsonMembers describes the edit of one partition fully enough to make the same change in another subnet manager,
// such as UFM.
type jsonMembers struct {
	PKey    string       `json:"pkey"`
	Name    string       `json:"name,omitzero"`
	New     bool         `json:"new,omitzero"`
	Group   *jsonGroup   `json:"group,omitzero"`
	Add     []jsonMember `json:"add"`
	Remove  []jsonMember `json:"remove"`
	Slot0   []jsonMember `json:"slot0,omitempty"`
	Kept    []jsonMember `json:"kept,omitempty"`
	Skipped []string     `json:"skipped,omitempty"`
}

type jsonGroup struct {
	Rate float64 `json:"rate_gbps"`
	MTU  int     `json:"mtu"`
}

type jsonMember struct {
	GUID       string `json:"guid"`
	Host       string `json:"host,omitzero"`
	Adapter    string `json:"adapter,omitzero"`
	Membership string `json:"membership,omitzero"`
}

type jsonPath struct {
	PKey  string   `json:"pkey"`
	Hosts []string `json:"hosts"`
	Peers []string `json:"peers"`
}

func (p *Plan) jsonEdit() *jsonEdit {
	switch {
	case p.cannotEdit != nil:
		return &jsonEdit{Refused: p.cannotEdit.Error()}
	case p.edit == nil:
		return nil
	case p.isRefused():
		var reasons []string
		for _, refusal := range p.edit.refusals {
			reasons = append(reasons, refusal.Message)
		}
		return &jsonEdit{Refused: strings.Join(reasons, "; "), Refusals: p.edit.refusals}
	}
	s := p.summarize()
	j := &jsonEdit{Warnings: s.warnings}
	if p.opts.concernsMembers() {
		j.Notes = s.notes
		j.Partitions = p.jsonMemberships()
		for _, c := range p.edit.talk.newPaths() {
			hosts, peers := p.edit.talk.portsOf(c.who), p.edit.talk.portsOf(c.whom)
			j.NewPaths = append(j.NewPaths, jsonPath{c.pkey.String(), p.hostsOf(hosts), p.hostsOf(peers)})
		}
	}
	if p.changesNothing() {
		return j
	}
	j.Changes = slices.Concat(s.changes, s.paths)
	j.Steps = p.howToApply("the output of --diff")
	switch {
	case p.fromTables:
	case p.needsRestart():
		j.Apply = "restart"
	default:
		j.Apply = "sighup"
	}
	return j
}

// jsonMemberships returns the edit for each partition. It leaves out a partition if nothing changes in it and it has
// no kept members and no skipped names.
func (p *Plan) jsonMemberships() []*jsonMembers {
	e := p.edit
	var list []*jsonMembers
	byPKey := map[sa.PKey]*jsonMembers{}
	of := func(pkey sa.PKey) *jsonMembers {
		if byPKey[pkey] == nil {
			byPKey[pkey] = &jsonMembers{PKey: pkey.String(), Add: []jsonMember{}, Remove: []jsonMember{}}
			if part := e.After.Find(pkey); part != nil {
				byPKey[pkey].Name = part.Name
				byPKey[pkey].New = e.Before.Find(pkey) == nil
			}
			list = append(list, byPKey[pkey])
		}
		return byPKey[pkey]
	}
	for _, f := range e.effects {
		j := of(f.pkey)
		for _, c := range f.changed {
			if c.to == partitions.NotMember {
				j.Remove = p.appendMember(j.Remove, c.guid, c.to)
			} else {
				j.Add = p.appendMember(j.Add, c.guid, c.to)
			}
		}
		for _, guid := range f.inSlot0 {
			j.Slot0 = p.appendMember(j.Slot0, guid, e.after.Roster(f.pkey).Of(guid))
		}
	}
	for _, part := range p.partitions {
		if part.groupChanges() {
			of(part.PKey).Group = &jsonGroup{part.Group.Rate.Gbps(), part.Group.MTU.Bytes()}
		}
	}
	for _, r := range e.requests {
		for _, guid := range r.kept {
			j := of(r.PKey)
			j.Kept = p.appendMember(j.Kept, guid, e.after.Roster(r.PKey).Of(guid))
		}
		for _, name := range r.skipped {
			j := of(r.PKey)
			j.Skipped = append(j.Skipped, name.Name)
		}
	}
	slices.SortFunc(list, func(a, b *jsonMembers) int { return strings.Compare(a.PKey, b.PKey) })
	return list
}

// appendMember appends a port to a JSON list of members. It skips the placeholders unknownSM and AnyOther, which are
// not real GUIDs.
func (p *Plan) appendMember(list []jsonMember, guid sa.GUID, membership partitions.Membership) []jsonMember {
	if guid == unknownSM || guid == partitions.AnyOther {
		return list
	}
	member := jsonMember{GUID: guid.String(), Host: p.hostOf(guid)}
	if member.Host != "" {
		member.Adapter = p.fabric.names.AdapterOf(p.fabric.Port(guid))
	}
	if membership != partitions.NotMember {
		member.Membership = membership.String()
	}
	return append(list, member)
}
