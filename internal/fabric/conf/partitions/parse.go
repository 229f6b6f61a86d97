package partitions

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/sa"
)

// These limit the size of a partitions.conf that Parse accepts. They are far above any real file.
const (
	limitMiB     = 64
	limitRules   = 100_000
	limitMGIDs   = 100_000
	limitEntries = 4_000_000 // the most lines, members and flags, counted together
)

// These are the longest line and the longest partition name, in bytes, that OpenSM's buffers hold.
const (
	maxLine = 4094
	maxName = 31
)

const byteOrderMark = "\ufeff"

// Parse reads a partitions.conf. The argument name is the file's name in errors and warnings.
func Parse(name string, r io.Reader) (*Config, error) {
	var content strings.Builder
	if _, err := io.Copy(&content, source.Limit(r, limitMiB)); err != nil {
		return nil, source.Remark{File: name, Message: err.Error()}
	}
	return parseText(name, content.String())
}

func parseText(name, content string) (*Config, error) {
	c := &Config{Name: name, text: content, byPKey: map[sa.PKey]*Partition{}}
	p := parser{
		config: c,
		in:     source.NewScanner(name, strings.NewReader(content)),
		byName: map[string][]*Partition{},
	}
	p.add(&Partition{PKey: sa.DefaultPKey}, "Default")
	err := p.in.Each(p.line)
	switch {
	case p.notPlain != nil && errors.Is(err, ErrDiscarded):
		return nil, fmt.Errorf("%w (as it is, %w)", p.notPlain, ErrDiscarded)
	case p.notPlain != nil:
		return nil, p.notPlain
	case err != nil:
		return nil, err
	}
	if !c.HasRules() {
		p.in.Warnf(0, "there is no rule, so OpenSM acts as if there were no file")
		builtIn := Default()
		c.Partitions = builtIn.Partitions
		c.byPKey = builtIn.byPKey
	}
	p.warnOfUnusedFlags()
	c.unclosed = p.open != nil
	c.Warnings = p.in.Warnings()
	return c, nil
}

type parser struct {
	config *Config
	in     *source.Scanner
	byName map[string][]*Partition
	// generated is the P_Key that was last assigned, as OpenSM would assign it, to a rule that gives none.
	generated sa.PKey

	nextLine int    // the position in the file at which the next line starts
	comment  string // the comment of the current line
	open     *rule  // the rule whose semicolon has not come yet

	notPlain error // the error for the first line with a NUL, a carriage return or a byte-order mark

	mgids, entries int // counts so far, which are checked against limitMGIDs and limitEntries
}

// A rule is "definition : members ;". Only the members may span lines.
type rule struct {
	index      int // its place among all rules of the file
	line       int
	definition span // the part of the rule before its colon: "Name=PKey,flags"
	colon      int  // the position of its colon in the file
	end        int  // where its last word ends in the file
	partition  *Partition
	flags      flags
	mgids      []mgidLine
}

// ErrDiscarded is in the error for a file on which OpenSM's parser gives up.
// OpenSM then runs as with no file: see Default.
var ErrDiscarded = errors.New("OpenSM discards the whole file")

// discarded returns an error that wraps ErrDiscarded. It is for a mistake that makes OpenSM ignore the whole file.
func discarded(format string, args ...any) error {
	return fmt.Errorf("%s (as it is, %w)", fmt.Sprintf(format, args...), ErrDiscarded)
}

func (p *parser) line(text string) error {
	line := span{text, p.nextLine}
	p.nextLine = line.end() + 1
	if len(text) > maxLine {
		p.warnUnstable(fmt.Sprintf("OpenSM cuts a line after %d bytes, and may then lose a port or discard the whole file: "+
			"break this one after a comma", maxLine))
	}
	line = p.plainText(line)
	p.entries += 1 + strings.Count(strings.TrimSuffix(trim(line.text), ","), ",")
	if p.entries > limitEntries {
		return source.TooMany("lines, members and flags", limitEntries)
	}
	for closed := true; closed; {
		var piece span
		piece, line, closed = line.cut(";")
		piece = piece.trim()
		if piece.text != "" || closed {
			if err := p.piece(piece, closed); err != nil {
				return err
			}
		}
	}
	return nil
}

// plainText returns a line without its comment. It records an error for the bytes that text editors may add and
// OpenSM cannot read: NULs, carriage returns and a byte-order mark. Parsing continues after such an error, to find
// out whether OpenSM would discard the whole file.
func (p *parser) plainText(line span) span {
	refuse := func(message string) {
		if p.notPlain == nil {
			p.notPlain = p.in.Errorf(p.in.Line(), "%s", message)
		}
	}
	line, _, hasNUL := line.cut("\x00")
	if hasNUL {
		refuse("a NUL byte, as in UTF-16, which OpenSM cannot read: save the file as plain text")
	}
	line, comment, _ := line.cut("#")
	p.comment = comment.text
	if strings.Contains(line.text, "\r") {
		refuse("a carriage return (CRLF line ending), which OpenSM cannot read: convert the file with dos2unix")
	}
	if rest, ok := strings.CutPrefix(line.text, byteOrderMark); ok && line.start == 0 {
		// Before Name=PKey, the byte-order mark merely becomes a part of the name.
		if i := strings.IndexAny(rest, "=,:"); i >= 0 && rest[i] == '=' {
			return span{rest, len(byteOrderMark)}
		}
		refuse("a byte-order mark, which OpenSM cannot read here: save the file without one")
	}
	return line
}

// piece parses the part of one rule that is on the current line, since a rule may span several lines. closed says that
// a semicolon follows this part and ends the rule.
func (p *parser) piece(s span, closed bool) error {
	if p.open == nil {
		definition, members, ok := s.cut(":")
		if !ok {
			return discarded("%.40q starts a rule but has no colon: a rule is Name=PKey,flags : members ; "+
				"with its colon on its first line", cmp.Or(s.text, ";"))
		}
		if err := p.beginRule(definition.trim()); err != nil {
			return err
		}
		p.open.colon = definition.end()
		s = members
	} else if s.text == "" {
		p.warnOfOverrun("a semicolon that starts a line", "move it to the end of the line before")
	}

	p.open.end = s.end()
	if err := p.members(s, closed); err != nil {
		return err
	}
	if closed {
		p.open = nil
	}
	return nil
}

// warnOfOverrun warns of a semicolon that starts a line or directly follows an MGID. In both cases OpenSM parses on
// past the end of the line, into a comment or into what earlier lines left in its buffer.
func (p *parser) warnOfOverrun(after, fix string) {
	p.warnUnstable(fmt.Sprintf("OpenSM often discards the whole file over %s: %s", after, fix))
}

// warnUnstable adds a warning about a line that OpenSM may parse differently after any edit of the file. It also
// records the first such line in Config.unstable, which makes Edit refuse the file.
func (p *parser) warnUnstable(message string) {
	p.warnf("%s", message)
	if p.config.unstable == nil {
		p.config.unstable = p.in.Errorf(p.in.Line(), "%s", message)
	}
}

func (p *parser) warnf(format string, args ...any) { p.in.Warnf(p.in.Line(), format, args...) }

func (p *parser) beginRule(definition span) error {
	if len(p.config.rules) == limitRules {
		return source.TooMany("rules", limitRules)
	}
	id, settings, _ := strings.Cut(definition.text, ",")
	partition, err := p.partition(parseSetting(id))
	if err != nil {
		return err
	}
	r := &rule{
		index:      len(p.config.rules),
		line:       p.in.Line(),
		definition: definition,
		partition:  partition,
		flags:      defaultFlags,
	}
	p.open = r
	p.config.rules = append(p.config.rules, r)
	partition.rules = append(partition.rules, r)

	p.setFlags(&r.flags, settings)
	if r.flags.ipoib {
		// Unlike the groups of mgid= lines, the broadcast group ignores scope=.
		return p.createGroup(r.flags)
	}
	return nil
}

// partition returns the partition that the "Name=PKey" at the start of a rule refers to. It adds the partition to the
// Config if this is its first rule.
func (p *parser) partition(id setting) (*Partition, error) {
	name, digits := id.key, id.value
	if !id.hasValue && name != "" && '0' <= name[0] && name[0] <= '9' {
		digits = name
		name = ""
	}
	n, rest := parseNumber(digits)
	if rest != "" || id.hasValue && digits == "" {
		return nil, discarded("%.40q is not a P_Key: write a number such as 0x8001, and a comma before each flag", digits)
	}
	pkey := sa.PKey(n).Full()
	if n > 0xffff {
		p.warnf("%.40q does not fit a P_Key: OpenSM takes %v", digits, pkey)
	}
	if isOctal(digits, n) {
		p.warnf("OpenSM reads %.40q as an octal number, and takes %v: write a P_Key with 0x", digits, pkey)
	}
	if pkey.Base() == 0 {
		return p.partitionByName(name)
	}
	if known := p.config.byPKey[pkey]; known != nil {
		if known.Generated {
			p.warnf("OpenSM has given P_Key %v to %q on line %d, which names none, and merges the two",
				pkey, known.Name, known.rules[0].line)
		}
		return known, nil
	}
	return p.add(&Partition{PKey: pkey}, name), nil
}

// partitionByName finds or adds the partition of a rule that gives no P_Key.
func (p *parser) partitionByName(name string) (*Partition, error) {
	known := p.byName[name]
	switch {
	case len(known) == 1:
		return known[0], nil
	case len(known) > 1:
		return nil, fmt.Errorf("%q could be %v or %v: give its P_Key", name, known[0].PKey, known[1].PKey)
	}
	for p.generated++; p.generated.Full() != sa.DefaultPKey; p.generated++ {
		if pkey := p.generated.Full(); p.config.byPKey[pkey] == nil {
			return p.add(&Partition{PKey: pkey, Generated: true}, name), nil
		}
	}
	return nil, discarded("no P_Key is left for %.40q", name)
}

func (p *parser) add(partition *Partition, name string) *Partition {
	if name == "" {
		name = fmt.Sprintf("%04x", uint16(partition.PKey.Base()))
	}
	partition.Name = source.Name(name)
	p.config.Partitions = append(p.config.Partitions, partition)
	p.config.byPKey[partition.PKey] = partition
	name = name[:min(len(name), maxName)]
	p.byName[name] = append(p.byName[name], partition)
	return partition
}

// members parses the comma-separated member entries of a rule. If it meets mgid=, it parses the rest of the list as a
// multicast group and that group's flags.
func (p *parser) members(list span, closed bool) error {
	for field := range list.fields() {
		s := parseSetting(field.text)
		if s.key == "mgid" {
			return p.multicastGroup(span{list.text[field.start-list.start:], field.start}, closed)
		}
		if err := p.member(s, field.start); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) member(m setting, start int) error {
	entry := member{start: int32(start), kind: nobody, membership: p.open.flags.defmember, indx0: p.open.flags.indx0}
	if m.hasValue {
		entry.membership = membership(m.value)
	}
	switch memberKeyword(m.key) {
	case "ALL", "ALL_CAS":
		entry.kind = allAdapters
	case "SELF":
		entry.kind = self
	case "ALL_SWITCHES", "ALL_ROUTERS":
		entry.kind = noAdapter
	case "NONE":
	default:
		guid, rest := parseNumber(m.key)
		switch {
		case guid != 0 && rest == "":
			entry.kind = onePort
			entry.guid = sa.GUID(guid)
			if isOctal(m.key, guid) {
				p.warnf("OpenSM reads %.40q as an octal number, and takes %v: write a port GUID with 0x", m.key, entry.guid)
			}
		case m.key == "ALL_VCAS":
			const message = "ALL_VCAS adds no port here, as virtual ports are not in a topology; " +
				"the open-source OpenSM discards the whole file over it"
			entry.kind = noAdapter
			p.warnf(message)
			p.config.notPortable = p.in.Errorf(p.in.Line(), message)
		default:
			return p.badMember(m)
		}
	}
	if m.key != "" {
		p.open.partition.members = append(p.open.partition.members, entry)
	}
	if !isMembership(m.value) {
		p.warnf("OpenSM takes %.40q for \"limited\", and reads no port from it: "+
			"write full, limited or both, and a comma before the next port", m.value)
	}
	return nil
}

func (p *parser) badMember(m setting) error {
	hint := "write a port GUID with 0x, and commas between ports"
	if keyword := memberKeyword(strings.ToUpper(m.key)); keyword != "" {
		hint = "write " + keyword + " in capitals"
	} else if strings.EqualFold(m.key, "mgid") {
		hint = "write mgid in lower case"
	} else if p.open.line != p.in.Line() {
		hint += fmt.Sprintf(", or end the rule of line %d with a semicolon", p.open.line)
	}
	return discarded("%.40q is not a member: %s", m.key, hint)
}
