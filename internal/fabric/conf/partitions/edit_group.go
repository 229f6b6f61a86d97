package partitions

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/ib/ipoib"
)

// A value is one setting of a multicast group in partitions.conf, such as rate=, and the number that it should have.
type value struct {
	flag   string
	number uint64
	in     func(flags) number // picks this setting out of the parsed flags of a rule
}

const (
	flagQKey = "Q_Key"
	flagSL   = "sl"
)

func (c Change) values() []value {
	var values []value
	if c.Rate != 0 {
		values = append(values, value{"rate", uint64(c.Rate), func(f flags) number { return f.rate }})
	}
	if c.MTU != 0 {
		values = append(values, value{"mtu", uint64(c.MTU), func(f flags) number { return f.mtu }})
	}
	if c.QKey != 0 {
		values = append(values, value{flagQKey, uint64(c.QKey), func(f flags) number { return f.qkey }})
	}
	if c.SL != nil {
		values = append(values, value{flagSL, uint64(*c.SL), func(f flags) number { return f.sl }})
	}
	return values
}

// equals reports whether setting the flag to n gives the wanted value. For an IPoIB group, a Q_Key of 0 means the
// default Q_Key.
func (v value) equals(n uint64) bool {
	if v.flag == flagQKey {
		n = cmp.Or(n, uint64(ipoib.DefaultQKey))
	}
	return n == v.number
}

// isIn reports whether a field of a rule, such as "rate=7", already sets the number that v asks for.
func (v value) isIn(field span) bool {
	n, _ := parseNumber(parseSetting(field.text).value)
	return v.equals(n)
}

// format returns n as it is written in partitions.conf: in hexadecimal for a Q_Key, and in decimal for other flags.
func (v value) format(n uint64) string {
	if v.flag == flagQKey {
		return fmt.Sprintf("0x%04x", n)
	}
	return fmt.Sprint(n)
}

// changeGroups edits the flags of the broadcast groups (ipoib, rate, mtu, Q_Key and sl) as the changes ask.
func (e *editor) changeGroups() error {
	for _, change := range e.changes {
		for _, p := range e.groupsToChange(change) {
			before := len(e.splices)
			e.changeGroup(p, change.values())
			if len(e.splices) > before && change.reachesLiveGroup(p) {
				e.restart = true
			}
		}
	}
	return nil
}

func (e *editor) groupsToChange(change Change) []*Partition {
	if !change.ConcernsGroup() {
		return nil
	}
	if change.PKey == 0 {
		return slices.DeleteFunc(slices.Clone(e.Partitions), func(p *Partition) bool {
			return p.Group == nil && (!change.IPoIB || len(p.rules) == 0)
		})
	}
	if p := e.Find(change.PKey); p != nil {
		return []*Partition{p}
	}
	return nil
}

// reachesLiveGroup reports whether the change may alter a multicast group that already exists on the fabric, in which
// case OpenSM must be restarted to apply it. It judges from the file and the change alone, and does not ask the fabric.
func (c Change) reachesLiveGroup(p *Partition) bool {
	// Even if the file defines no group, a host may have created one. Only a change that has IPoIB set assumes
	// that no host has done so.
	if p.Group != nil || !c.IPoIB {
		return true
	}
	// The groups of mgid= lines take the SL of their rule.
	return c.SL != nil && slices.ContainsFunc(p.rules, func(r *rule) bool { return len(r.mgids) > 0 })
}

// changeGroup edits a partition's rules so that they define its broadcast group, with the given rate, MTU, Q_Key or SL.
// The IPoIB groups on its mgid= lines get those values too, because Linux joins such groups with the values of the
// broadcast group.
func (e *editor) changeGroup(p *Partition, values []value) {
	creator := p.groupRule()
	if p.Group == nil {
		e.appendFlag(creator.definition, "ipoib")
	}
	for _, r := range p.rules {
		hasIPGroups := r == creator || slices.ContainsFunc(r.mgids, func(m mgidLine) bool { return m.ip })
		for _, v := range values {
			// An SL is set in every rule, even one that defines no group, because the last rule's sl= is also the SL of
			// the partition's unicast paths.
			if hasIPGroups || v.in(r.flags).written != "" || v.flag == flagSL {
				e.changeRule(r, v)
			}
		}
	}
}

func (e *editor) changeRule(r *rule, v value) {
	old := v.in(r.flags).value
	if !v.equals(old) {
		e.setFlag(r.definition, v)
	}
	for _, line := range r.mgids {
		own := findFlag(line.span, v.flag)
		switch {
		case len(own) == 0:
			if !line.ip && !v.equals(old) && v.flag != flagSL {
				// This mgid= group is not an IPoIB group, and must not change along with the rule. So the old value,
				// which it inherited from the rule, is written on its own line.
				e.appendFlag(line.span, v.flag+"="+v.format(old))
			}
		case !line.ip || v.isIn(own[len(own)-1]):
		case v.flag == flagSL:
			// The line's own sl= is removed and not changed. With QoS off, OpenSM ignores the sl= of a rule but obeys
			// that of an mgid= line, so the groups would differ. A line without sl= gets the same SL as the broadcast
			// group, whether QoS is on or off.
			e.removeFlags(own)
		default:
			e.setFlag(line.span, v)
		}
	}
}

// findFlag returns the fields, such as "rate=7", that give the flag a value in a rule's definition or in an mgid= line.
// If there are several, OpenSM uses the last.
func findFlag(list span, flag string) (fields []span) {
	_, settings, _ := list.cut(",")
	for field := range settings.fields() {
		if s := parseSetting(field.text); s.hasValue && flagName(s.key) == flag {
			fields = append(fields, field)
		}
	}
	return fields
}

// removeFlags removes fields such as "sl=1" from an mgid= line, each with the comma that follows it. The comma in front
// stays, because OpenSM reads on past the end of the line if no comma follows the MGID.
func (e *editor) removeFlags(fields []span) {
	for _, field := range fields {
		if strings.HasPrefix(e.text[field.end():], ",") {
			field.text += ","
		}
		e.replace(field, "")
	}
}

func (e *editor) setFlag(list span, v value) {
	if fields := findFlag(list, v.flag); len(fields) > 0 {
		e.setValue(fields[len(fields)-1], v.format(v.number))
	} else {
		e.appendFlag(list, v.flag+"="+v.format(v.number))
	}
}

// setValue rewrites a field of a rule, which is "key" or "key=old", so that it reads "key=value".
func (e *editor) setValue(field span, value string) {
	s := parseSetting(field.text)
	head := strings.TrimSuffix(field.text, s.value)
	if !s.hasValue {
		head += "="
	}
	e.replace(field, head+value)
}

func (e *editor) appendFlag(list span, flag string) {
	comma := ","
	if strings.Contains(list.text, ", ") {
		comma = ", "
	}
	e.insert(list.end(), comma+flag)
}
