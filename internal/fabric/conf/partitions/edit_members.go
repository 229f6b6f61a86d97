package partitions

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/sa"
)

func (p Port) String() string { return fmt.Sprintf("%v=%v", p.GUID, p.Membership) }

// ruleForNewMembers returns a rule for the ports that no rule of their partition
// can take, or "". If an indx0 flag is the reason, it also returns that line.
func (c *Config) ruleForNewMembers(change Change, sm sa.GUID) (text string, indx0Line int) {
	definition := fmt.Sprintf("Net%04x=%v", uint16(change.PKey), change.PKey)
	ports := change.Add
	if p := c.Find(change.PKey); p != nil {
		if len(ports) == 0 || len(p.rules) == 0 { // only Default has no rule, and ruleForDefault gives it one
			return "", 0
		}
		if _, ok := p.placeForNewMember(); ok {
			return "", 0
		}
		roster := p.Roster(sm)
		ports = slices.DeleteFunc(roster.unmet(ports), func(port Port) bool { return roster.entry(port.GUID).isWritten() })
		last := p.rules[len(p.rules)-1]
		definition, _, _ = strings.Cut(last.definition.text, ",")
		definition = trim(definition)
		if sl := last.flags.sl.value; sl != 0 {
			// The last rule sets the SL of all the partition's unicast paths.
			definition += fmt.Sprintf(",sl=%d", sl)
		}
		if i := slices.IndexFunc(p.rules, func(r *rule) bool { return r.flags.indx0 }); i >= 0 {
			indx0Line = p.rules[i].line
		}
	}
	switch len(ports) {
	case 0:
		return "", 0
	case 1:
		return fmt.Sprintf("%s : %v;\n", definition, ports[0]), indx0Line
	}
	var entries []string
	for _, port := range ports {
		entries = append(entries, "\n\t"+port.String())
	}
	return definition + " :" + strings.Join(entries, ",") + ";\n", indx0Line
}

// addPorts gives ports their membership. No port's indx0 changes, since a port
// that has an entry stays in the rule of that entry.
func (e *editor) addPorts(p *Partition, ports []Port, sm sa.GUID) {
	roster := p.Roster(sm)
	place, hasPlace := p.placeForNewMember()
	for _, port := range roster.unmet(ports) {
		entry := roster.entry(port.GUID)
		listed := entry.isWritten()
		if !listed {
			if !hasPlace {
				continue // checkMembers reports it
			}
			entry = place
		}
		field := e.fieldAt(int(entry.start))
		line := e.lineAt(field.start)
		indent := line.text[:field.start-line.start]
		switch {
		case listed && entry.kind == onePort:
			e.setValue(field, port.Membership.String())
		case !listed && trim(indent) == "":
			// One port to a line. Going above the entry leaves its line untouched.
			e.insert(line.start, indent+port.String()+",\n")
		case len(line.text)+len(ports)*len(", 0x0123456789abcdef=limited") > maxLine:
			e.insert(field.end(), ",\n\t"+port.String())
		default:
			e.insert(field.end(), ", "+port.String())
		}
	}
}

// unmet returns the ports that have another membership than they should.
func (r Roster) unmet(ports []Port) []Port {
	return slices.DeleteFunc(slices.Clone(ports), func(port Port) bool { return r.Of(port.GUID) == port.Membership })
}

// placeForNewMember returns the entry that a new port can stand beside: the last
// GUID, or else the last of any kind. Rules with indx0 are out, because they
// would move the port's parent interface to this partition.
func (p *Partition) placeForNewMember() (place member, found bool) {
	for _, m := range slices.Backward(p.members) {
		switch {
		case m.indx0:
		case m.kind == onePort:
			return m, true
		case !found:
			place, found = m, true
		}
	}
	return place, found
}

// fieldAt returns the entry of a list of members that starts there.
func (e *editor) fieldAt(start int) span {
	rest := e.text[start:]
	if i := strings.IndexAny(rest, ",;#\n"); i >= 0 {
		rest = rest[:i]
	}
	return span{rest, start}.trim()
}

func (e *editor) lineAt(at int) span {
	start := strings.LastIndexByte(e.text[:at], '\n') + 1
	line, _, _ := span{e.text[start:], start}.cut("\n")
	return line
}
