package partitions

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// flags are the settings of a rule, or of an mgid= line.
type flags struct {
	ipoib, indx0        bool
	defmember           Membership
	rate, mtu, qkey, sl number
	scopes              uint16 // bit n is set if the flags include the multicast scope n, as scope=n
}

// stated counts how many of rate=, mtu=, Q_Key= and sl= are written in the file.
func (f flags) stated() (count int) {
	for _, n := range []number{f.rate, f.mtu, f.qkey, f.sl} {
		if n.isWritten() {
			count++
		}
	}
	return count
}

// A number is a flag's value as OpenSM reads it, valid or not.
type number struct {
	value   uint64
	written string // the text in the file; empty if the flag is not there
}

func (n number) isWritten() bool { return n.written != "" }

var defaultFlags = flags{
	defmember: Limited,
	rate:      number{value: uint64(rate.Default)},
	mtu:       number{value: uint64(ipoib.DefaultMTU)},
}

func (p *parser) setFlags(f *flags, list string) {
	for field := range strings.SplitSeq(list, ",") {
		s := parseSetting(field)
		name := flagName(s.key)
		switch {
		case s == setting{}:
		case name == "":
			p.warnOfUnknownFlag(s)
		case name == "ipoib":
			f.ipoib = true
		case name == "indx0":
			f.indx0 = true
		case !s.hasValue:
			p.warnf("OpenSM ignores %.40q, which needs a value", s.key)
		case name == "defmember":
			if !isMembership(s.value) {
				p.warnf("OpenSM ignores %.40q: write full, limited or both, and a comma before the next flag", s)
			} else {
				f.defmember = membership(s.value)
			}
		default:
			p.setNumber(f, name, s)
		}
	}
}

func (p *parser) warnOfUnknownFlag(s setting) {
	if name := flagName(strings.ToLower(s.key)); name != "" {
		p.warnf("OpenSM ignores the flag %q: write %s in lower case", s.key, name)
		return
	}
	p.warnf("OpenSM ignores the unknown flag %.40q", s.key)
}

func (p *parser) setNumber(f *flags, name string, s setting) {
	n, rest := parseNumber(s.value)
	if rest != "" || isOctal(s.value, n) {
		p.warnf("OpenSM reads %.40q as %s=%d", s, name, n)
	}
	switch name {
	case "rate":
		f.rate = number{n, s.value}
	case "mtu":
		f.mtu = number{n, s.value}
	case "Q_Key":
		f.qkey = number{n, s.value}
	case "sl":
		if n < 16 && rest == "" {
			f.sl = number{n, s.value}
		}
	case "scope":
		if 0 < n && n < 16 {
			f.scopes |= 1 << n
		}
	}
}

// createGroup records the partition's broadcast group with the flags f, which are those of the current rule or of an
// mgid= line in it. If the group has been created already, its first values stay. An invalid rate or MTU code for a new
// group is an error.
func (p *parser) createGroup(f flags) error {
	r := p.open
	if r.partition.Group != nil {
		return nil
	}
	code, err := rateCode(f.rate)
	if err != nil {
		return p.in.Errorf(r.line, "%v", err)
	}
	mtu, err := mtuCode(f.mtu)
	if err != nil {
		return p.in.Errorf(r.line, "%v", err)
	}
	if meant, ok := rate.FromGbps(float64(code)); ok && meant != code {
		p.in.Warnf(r.line, "rate=%d is a code, and means %v: for %v write rate=%d", uint8(code), code, meant, uint8(meant))
	}
	r.partition.Group = &Group{
		Rate: code,
		MTU:  mtu,
		QKey: cmp.Or(uint32(f.qkey.value), ipoib.DefaultQKey),
		SL:   uint8(f.sl.value),
		Written: Written{
			Rate: f.rate.isWritten(),
			MTU:  f.mtu.isWritten(),
			QKey: f.qkey.isWritten(),
			SL:   f.sl.isWritten(),
		},
	}
	r.partition.creator = r
	return nil
}

// badCodeEffect is the part of an error message that says what an invalid rate or MTU code leads to. OpenSM keeps only
// the low bits of such a code.
const badCodeEffect = "as it is, OpenSM creates no group, or the wrong one"

func rateCode(n number) (rate.Rate, error) {
	if r := rate.Rate(n.value); uint64(r) == n.value && r.Known() {
		return r, nil
	}
	hint := `"ipoib-agent rates" lists the codes`
	if meant, err := rate.Parse(n.written); err == nil {
		hint = fmt.Sprintf("for %v write rate=%d", meant, uint8(meant))
	}
	return 0, fmt.Errorf("rate=%.40s is not a rate code: %s (%s)", text.Clean(n.written), hint, badCodeEffect)
}

func mtuCode(n number) (sa.MTU, error) {
	if mtu := sa.MTU(n.value); uint64(mtu) == n.value && mtu.Bytes() != 0 {
		return mtu, nil
	}
	hint := "the codes 1 to 5 stand for 256 to 4096 bytes"
	if meant, ok := sa.MTUFromBytes(int(min(n.value, math.MaxUint16))); ok {
		hint = fmt.Sprintf("for %v write mtu=%d", meant, uint8(meant))
	}
	return 0, fmt.Errorf("mtu=%.40s is not an MTU code: %s (%s)", text.Clean(n.written), hint, badCodeEffect)
}

// Stated returns the rate, MTU, Q_Key and SL that are written in one rule of the partition: the rule that creates the
// broadcast group or, if none does, the rule that gives the most of these values. A value that is missing or invalid is
// 0, and not OpenSM's default.
func (p *Partition) Stated() (g Group) {
	r := p.groupRule()
	if r == nil {
		return g
	}
	if r.flags.rate.isWritten() {
		g.Rate, _ = rateCode(r.flags.rate)
	}
	if r.flags.mtu.isWritten() {
		g.MTU, _ = mtuCode(r.flags.mtu)
	}
	g.QKey = uint32(r.flags.qkey.value)
	g.SL = uint8(r.flags.sl.value)
	return g
}

// warnOfUnusedFlags warns of each rate= that has no effect on the broadcast group, because the partition has no group
// or its group was created with another rate. It also warns of an invalid mtu= in a partition without a group.
func (p *parser) warnOfUnusedFlags() {
	for _, r := range p.config.rules {
		group := r.partition.Group
		if _, err := mtuCode(r.flags.mtu); err != nil && group == nil {
			p.in.Warnf(r.line, "%v", err)
		}
		switch {
		case !r.flags.rate.isWritten():
		case group == nil:
			p.in.Warnf(r.line, "rate=%d does nothing for the broadcast group without the ipoib flag", r.flags.rate.value)
		case uint64(group.Rate) != r.flags.rate.value:
			p.in.Warnf(r.line, "rate=%d does nothing for the broadcast group: the rule on line %d creates it, at %v",
				r.flags.rate.value, r.partition.Line(), group.Rate)
		}
	}
}
