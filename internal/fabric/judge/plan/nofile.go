package plan

import (
	"cmp"
	"fmt"
	"strings"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// doWithoutFile sets p.config if the user gave no partitions.conf, as with UFM or a subnet manager in a switch. If
// memberships are to be changed and the snapshot shows them, it builds the configuration from those. Otherwise it uses
// the defaults that OpenSM has when it finds no such file. But it fails if members are to be removed, or the expect
// file is to be met, and the snapshot does not show the members of the partitions concerned.
func (p *Plan) doWithoutFile() error {
	p.config = partitions.Default()
	if !p.opts.concernsMembers() || p.fabric == nil {
		return nil
	}
	needed := []sa.PKey{sa.DefaultPKey, cmp.Or(p.opts.PKey, sa.DefaultPKey)}
	if p.opts.MeetExpect {
		for _, entry := range p.entries() {
			needed = append(needed, entry.PKey)
		}
	}
	for _, pkey := range needed {
		doubt := p.fabric.DoubtIn(pkey, subnet.AllMembers|subnet.AllFullness)
		switch {
		case doubt == nil:
		case p.opts.MeetExpect || len(p.opts.Remove) > 0:
			return fmt.Errorf("without --partitions, the topology must show the members of %v, but %s",
				pkey, doubt.Sentences())
		default:
			// Keep OpenSM's defaults. Plan.caveats tells the user that the plan assumes them.
			return nil
		}
	}
	var err error
	p.config, err = partitions.Parse("", strings.NewReader(p.rulesOfFabric()))
	if err != nil {
		return fmt.Errorf("the partitions of the snapshot make no sense: %w", err)
	}
	p.config.Warnings = nil // they would be about the generated text, which the user never sees
	p.fromTables = true
	return nil
}

// rulesOfFabric returns the text of a partitions.conf that describes the snapshot's partitions. It leaves out a
// partition unless the snapshot shows all of its members, and which of them are full.
func (p *Plan) rulesOfFabric() string {
	var rules strings.Builder
	for _, pkey := range p.fabric.PKeys() {
		if !p.fabric.ShowsIn(pkey, subnet.AllMembers|subnet.AllFullness) {
			continue
		}
		definition := fmt.Sprintf("%s=%v", p.nameOf(pkey), pkey)
		flags := ""
		if group, _ := p.fabric.Group(pkey); group != nil {
			flags = fmt.Sprintf(",ipoib,rate=%d,mtu=%d,Q_Key=%#x,sl=%d",
				uint8(group.Rate), uint8(group.MTU), group.QKey, group.SL)
		}
		if pkey == sa.DefaultPKey {
			fmt.Fprintf(&rules, "%s%s : %s;\n", definition, flags, p.membersOfDefault())
			continue
		}
		var plain, inSlot0 strings.Builder
		for _, port := range p.fabric.Members(pkey).Ports {
			standing := p.fabric.Standing(port.GUID, pkey)
			list := &plain
			if p.fabric.Slot0(port.GUID).Full() == pkey {
				list = &inSlot0
			}
			if standing.Full == subnet.Yes {
				fmt.Fprintf(list, "%v=full,\n", port.GUID)
			} else if standing.Member == subnet.Yes {
				fmt.Fprintf(list, "%v=limited,\n", port.GUID)
			}
		}
		fmt.Fprintf(&rules, "%s%s : %sNONE;\n", definition, flags, &plain)
		if inSlot0.Len() > 0 {
			fmt.Fprintf(&rules, "%s,indx0 : %sNONE;\n", definition, &inSlot0)
		}
	}
	return rules.String()
}

// membersOfDefault writes the member list of the default partition as the snapshot shows it. The master SM's port
// is written as SELF and not by its GUID, because OpenSM makes whichever port is master a full member.
func (p *Plan) membersOfDefault() string {
	var members strings.Builder
	isOpen := true
	for _, port := range p.fabric.Ports {
		if p.fabric.Standing(port.GUID, sa.DefaultPKey).Full != subnet.Yes {
			isOpen = false
		} else if port.GUID != p.opts.SMPort {
			fmt.Fprintf(&members, "%v=full,\n", port.GUID)
		}
	}
	if isOpen {
		return "ALL=full"
	}
	return "ALL=limited,\n" + members.String() + "SELF=full"
}

// nameOf chooses a name for a partition that is known only from P_Key tables, which hold no names.
func (p *Plan) nameOf(pkey sa.PKey) string {
	if entry := p.opts.Expect.Partition(pkey); entry != nil && cmp.Or(entry.Name, entry.Tenant) != "" {
		return cmp.Or(entry.Name, entry.Tenant)
	}
	if pkey == sa.DefaultPKey {
		return "Default"
	}
	return fmt.Sprintf("Net%04x", uint16(pkey))
}

// hidesGroup reports whether nothing is known about the broadcast group of an existing partition, because no
// partitions.conf was given and the snapshot does not show the group.
func (p *Plan) hidesGroup(pkey sa.PKey) bool {
	return p.fromTables && p.config.Find(pkey) != nil && !p.fabric.ShowsIn(pkey, subnet.ItsGroup)
}
