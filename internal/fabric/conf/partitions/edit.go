package partitions

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Change is what an administrator asks of one partition. A zero field asks for nothing.
type Change struct {
	// PKey is the partition to change. If it is 0, Rate, MTU, QKey and SL apply to every partition that has a
	// broadcast group, and the edit must have no other Change.
	PKey sa.PKey
	// Name is the name to give the partition if the edit has to create it. It must be a plain word.
	Name string

	Rate rate.Rate
	MTU  sa.MTU
	QKey uint32
	SL   *uint8
	// IPoIB gives the partition a broadcast group. If PKey is not 0, setting Rate, MTU, QKey or SL does so too.
	IPoIB bool

	Ports []Port // no GUID may come twice

	// Others is the membership to give every adapter port that is neither in Ports nor listed by GUID in the
	// partition's rules. If it is nil, those ports stay as they are. If it is set, the edit also makes sure that no
	// port of Ports depends on the keyword SELF for its membership, because SELF moves to another port when the subnet
	// manager fails over. SELF is then removed from a partition other than the default one, unless all ports have the
	// same membership there.
	Others *Membership
	// OthersInSlot0 puts the partition's P_Key at index 0 of the P_Key tables of the unlisted ports, which get their
	// membership from Others.
	OthersInSlot0 bool
}

// A Port is one port, and the membership that it should have in a partition after the edit.
type Port struct {
	GUID sa.GUID
	// Membership is NotMember to remove the port from the partition.
	Membership Membership
	// Slot0 puts the partition's P_Key at index 0 of the port's P_Key table. False does not ask to take it out of
	// there.
	Slot0 bool
	// Comment is written after the port's entry if the entry is new. It is left out unless it looks like "gpu01" or
	// "gpu01 mlx5_0".
	Comment string
}

// IsEmpty reports whether the change asks for nothing.
func (c Change) IsEmpty() bool { return !c.ConcernsGroup() && len(c.Ports) == 0 && c.Others == nil }

// ConcernsGroup reports whether the change asks that the partition have a broadcast group, or sets that group's rate,
// MTU, Q_Key or SL.
func (c Change) ConcernsGroup() bool { return c.IPoIB || len(c.values()) > 0 }

// givesMembers reports whether the change asks for any port to be a full or a limited member, even one that already is.
func (c Change) givesMembers() bool {
	return c.Others != nil && *c.Others != NotMember ||
		slices.ContainsFunc(c.Ports, func(port Port) bool { return port.Membership != NotMember })
}

// An Edit is the result of applying changes to partitions.conf. It holds the parsed file before and after them.
type Edit struct {
	Before, After *Config

	// Restart is set if OpenSM must be restarted for the edit to take effect. SIGHUP does not change the values of a
	// multicast group that already exists.
	Restart bool

	// pieces has the text that each line of the old file has become. See draft.pieces.
	pieces []string
}

// IsEmpty reports whether the file was already as the changes ask.
func (e *Edit) IsEmpty() bool { return e.Before == e.After }

// An editor holds the state of one call of Config.Edit. It edits the text of partitions.conf in memory, step by step,
// until each partition has the wanted members and broadcast group.
type editor struct {
	*draft
	sm      sa.GUID
	changes []Change
	restart bool

	goals  []*goal
	goalOf map[sa.PKey]*goal
	// inSlot0 has the P_Key that each port is to have in slot 0. A port is left out if any P_Key will do.
	inSlot0 map[sa.GUID]sa.PKey

	// spareNone has the indexes of the rules in which the member NONE is only a placeholder that the edit is to
	// remove.
	spareNone map[int]bool
}

// Edit works out the smallest edit of the file that makes the changes. There may be one Change for each partition.
// The keyword SELF stands for the port sm, or for no port if sm is 0. A partition that the file lacks is created only
// if it gets a member.
//
// The edited file is parsed again as a check. Edit fails unless every port has the same memberships and the same
// P_Key in slot 0 as before, except for what the changes ask.
func (c *Config) Edit(sm sa.GUID, changes ...Change) (*Edit, error) {
	if c.unstable != nil {
		return nil, fmt.Errorf("%w. Correct that first: any edit could change how OpenSM reads it", c.unstable)
	}
	e := &editor{draft: newDraft(c), sm: sm, changes: changes, spareNone: map[int]bool{}}
	if !c.HasRules() {
		// Without any rule, OpenSM makes all ports full members of the default partition and creates its broadcast
		// group. It stops doing so once the file has a rule, so that behaviour is written out first.
		e.addRule(defaultDefinition+",ipoib", "ALL=full")
		if err := e.commit(); err != nil {
			return nil, err
		}
	}
	unchanged := e.text

	steps := []func() error{
		e.addPartitions,
		e.changeGroups,
		e.setGoals,
		e.changeOthers,
		e.flagRulesForSlot0,
		e.addMembers,
		e.removeEntries,
		// This step comes late, because only after the steps above is it known which rule decides each port's slot 0.
		e.settleSlot0,
		e.removeEntries,
		e.checkGoals,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
		if err := e.commit(); err != nil {
			return nil, err
		}
	}
	if e.text == unchanged {
		return &Edit{Before: c, After: c}, nil
	}
	return &Edit{Before: c, After: e.Config, Restart: e.restart, pieces: e.pieces}, nil
}

const defaultDefinition = "Default=0x7fff"

// addPartitions adds a rule with no members yet for each partition that the file lacks, if its change gives it a
// member. It also adds a rule for the default partition, if that has none and its broadcast group is to change.
func (e *editor) addPartitions() error {
	for _, change := range e.changes {
		if change.PKey == 0 {
			continue
		}
		p := e.Find(change.PKey)
		switch {
		case p == nil && change.givesMembers():
			name := cmp.Or(change.Name, fmt.Sprintf("Net%04x", uint16(change.PKey)))
			e.addRule(fmt.Sprintf("%s=%v", name, change.PKey), "NONE")
		case p != nil && len(p.rules) == 0 && change.ConcernsGroup():
			e.addRuleForDefault()
		}
	}
	return nil
}

// addRuleForDefault adds a rule with the memberships that OpenSM assumes if the file has no rule for the default
// partition.
func (e *editor) addRuleForDefault() { e.addRule(defaultDefinition, "ALL=limited, SELF=full") }

// addRuleTo queues another rule for an existing partition, with the given member list, to go at the end of the file. If
// indx0 is true, the rule gets the flag indx0, which puts the P_Key in its members' slot 0.
func (e *editor) addRuleTo(p *Partition, indx0 bool, members string) {
	definition, sl := defaultDefinition, uint64(0)
	if len(p.rules) > 0 {
		last := p.rules[len(p.rules)-1]
		definition, _, _ = strings.Cut(last.definition.text, ",")
		sl = last.flags.sl.value
	}
	definition = trim(definition)
	if indx0 {
		definition += ",indx0"
	}
	if sl != 0 {
		// OpenSM takes the SL of a partition's unicast paths from its last rule, so the new rule must repeat that SL.
		definition += fmt.Sprintf(",sl=%d", sl)
	}
	e.addRule(definition, members)
}
