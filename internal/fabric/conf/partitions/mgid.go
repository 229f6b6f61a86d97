package partitions

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/sa"
)

const (
	linkLocal = 2 // the scope of the group that IPoIB interfaces join

	ipv4Signature = 0x401b
	ipv6Signature = 0x601b
)

// An mgidLine is a line in a rule that creates an additional multicast group, such as "mgid=ff12:401b::1,sl=1". The
// group takes from the rule every flag that the line does not set.
type mgidLine struct {
	span
	ip bool // the group is one of IPoIB's, and so must agree with the broadcast group
}

// multicastGroup parses an mgid= line, which declares a multicast group within a rule. If the MGID is that of the
// partition's broadcast group, the line creates that group, as the flag ipoib would.
func (p *parser) multicastGroup(line span, closed bool) error {
	p.mgids++
	if p.mgids > limitMGIDs {
		return source.TooMany("mgid= lines", limitMGIDs)
	}
	first, settings, hasFlags := strings.Cut(line.text, ",")
	switch {
	case hasFlags:
	case closed:
		p.warnOfOverrun("a semicolon right after an MGID", "list the ports last")
	default:
		p.warnOfFlagInComment()
	}
	mgid := parseSetting(first).value
	addr, err := netip.ParseAddr(mgid)
	gid := addr.As16()
	if err != nil || !addr.Is6() || gid[0] != 0xff {
		p.warnf("OpenSM ignores mgid=%.50q, which is no multicast GID", mgid)
		return nil
	}
	signature := binary.BigEndian.Uint16(gid[2:])
	ip := signature == ipv4Signature || signature == ipv6Signature

	r := p.open
	r.mgids = append(r.mgids, mgidLine{line, ip})
	own := r.flags
	p.setFlags(&own, settings)
	switch {
	case ip && (own.rate.value != r.flags.rate.value || own.mtu.value != r.flags.mtu.value):
		p.warnf("OpenSM ignores this mgid=, as its rate or MTU differs from that of the rule on line %d", r.line)
	case isBroadcast(gid, r.partition.PKey) && (own.scopes == 0 || own.scopes&(1<<linkLocal) != 0):
		return p.createGroup(own)
	}
	return nil
}

// warnOfFlagInComment is called for an mgid= line without flags. OpenSM then reads on into the line's comment, so
// this warns if the comment contains something that looks like a flag.
func (p *parser) warnOfFlagInComment() {
	for field := range strings.SplitSeq(p.comment, ",") {
		if s := parseSetting(field); s.hasValue && flagName(s.key) != "" {
			p.warnUnstable(fmt.Sprintf("OpenSM reads %.40q in this comment as a flag of the MGID: "+
				"put a comma after the MGID, or reword the comment", s))
			return
		}
	}
}

// isBroadcast reports whether gid becomes the partition's broadcast MGID, once OpenSM
// has filled in the scope and the P_Key.
func isBroadcast(gid [16]byte, partition sa.PKey) bool {
	const suffix = "\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff"
	if gid[1]>>4 != 1 || binary.BigEndian.Uint16(gid[2:]) != ipv4Signature || string(gid[6:]) != suffix {
		return false
	}
	pkey := sa.PKey(binary.BigEndian.Uint16(gid[4:]))
	return pkey == 0 || pkey == partition || pkey == sa.DefaultPKey && gid[1]&0xf == linkLocal
}
