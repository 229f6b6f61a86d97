package partitions

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Change is what an administrator asks for. A zero field asks for nothing.
type Change struct {
	// PKey is the partition to change. If it is 0, the values below go to every
	// partition that has a group.
	PKey sa.PKey

	Rate  rate.Rate
	MTU   sa.MTU
	QKey  uint32
	SL    *uint8
	IPoIB bool // give the partition a group; with PKey, any value above does so too

	Add []Port // needs PKey; no GUID may come twice
}

// A Port is one port, and the membership that it should have.
type Port struct {
	GUID       sa.GUID
	Membership Membership
}

// IsEmpty reports whether the change asks for nothing.
func (c Change) IsEmpty() bool { return !c.concernsGroup() && len(c.Add) == 0 }

func (c Change) concernsGroup() bool { return c.IPoIB || len(c.values()) > 0 }

// covers reports whether the change is meant for a partition.
func (c Change) covers(p *Partition) bool {
	if c.PKey != 0 {
		return p.PKey == c.PKey
	}
	return p.Group != nil || c.IPoIB && len(p.rules) > 0
}

// reachesLiveGroup reports whether the change may alter a group that exists, which takes a restart.
func (c Change) reachesLiveGroup(p *Partition) bool {
	// If the file has no group, a host may have made one. With IPoIB, the user says that none has.
	if p.Group != nil || !c.IPoIB {
		return true
	}
	// The groups of mgid= lines take the SL of their rule.
	return c.SL != nil && slices.ContainsFunc(p.rules, func(r *rule) bool { return len(r.mgids) > 0 })
}

// An Edit is a file before and after a Change.
type Edit struct {
	Before, After *Config

	// Restart is set if SIGHUP is not enough. OpenSM never changes a live group.
	Restart bool
	// SkippedIndx0 is the line of a rule that new ports were kept out of, because
	// its indx0 flag would have moved their parent interface. It is 0 if none.
	SkippedIndx0 int

	splices []splice // in Before's text
}

// Edit works out the smallest edit that makes the change. SELF stands for sm, or
// for no port if sm is 0. The partition must exist, unless ports are added to it.
func (c *Config) Edit(change Change, sm sa.GUID) (*Edit, error) {
	if c.unstable != nil {
		return nil, fmt.Errorf("%w. Correct that first: any edit could change how OpenSM reads it", c.unstable)
	}
	result := &Edit{Before: c, After: c}

	// First add the rules that are missing. The rest is then an edit of rules that exist.
	newRules := c.ruleForDefault(change)
	memberRule, skipped := c.ruleForNewMembers(change, sm)
	result.SkippedIndx0 = skipped
	base, err := c.withRules(newRules + memberRule)
	if err != nil {
		return nil, err
	}
	e := editor{text: base.text}
	for _, p := range base.Partitions {
		if !change.covers(p) {
			continue
		}
		if change.concernsGroup() {
			before := len(e.splices)
			e.changeGroup(p, change.values())
			result.Restart = result.Restart || len(e.splices) > before && change.reachesLiveGroup(p)
		}
		if len(change.Add) > 0 {
			e.addPorts(p, change.Add, sm)
		}
	}
	if len(e.splices) == 0 && memberRule == "" {
		return result, nil
	}

	edited := e.apply()
	result.splices = e.splicesBefore(len(c.text))
	if result.After, err = parseText(c.Name, edited); err == nil {
		err = cmp.Or(result.After.unstable, result.After.checkMembers(change, sm))
	}
	if err != nil {
		return nil, fmt.Errorf("%w. Correct that first, or the edited file would have this fault", err)
	}
	return result, nil
}

// checkMembers makes sure that the ports ended up in the right partition. They do not
// if its rule has neither name nor P_Key, since no second rule can refer to it.
func (c *Config) checkMembers(change Change, sm sa.GUID) error {
	if p := c.Find(change.PKey); p != nil && len(p.Roster(sm).unmet(change.Add)) > 0 {
		return source.Remark{File: c.Name, Line: p.Line(), Message: "the rule gives no P_Key, so no port can be added to it"}
	}
	return nil
}

// ruleForDefault returns a rule that says what OpenSM does with the default
// partition now, if the change needs one.
func (c *Config) ruleForDefault(change Change) string {
	switch p := c.Partitions[0]; {
	case !c.hasRules:
		// With any other first rule, all hosts would lose their default group.
		return "Default=0x7fff,ipoib : ALL=full;\n"
	case len(p.rules) == 0 && change.covers(p):
		return "Default=0x7fff : ALL=limited, SELF=full;\n"
	}
	return ""
}

// withRules returns the file with more rules. They go at the end, where they
// cannot change the P_Keys that OpenSM picks for rules that give none.
func (c *Config) withRules(rules string) (*Config, error) {
	if rules == "" {
		return c, nil
	}
	text := c.text
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if c.unclosed {
		text += "\tNONE;\n" // OpenSM fails on a semicolon that is alone on its line
	}
	return parseText(c.Name, text+rules)
}

// IsEmpty reports whether the file was already as the change asks.
func (e *Edit) IsEmpty() bool { return e.Before == e.After }

// Diff returns the edit as a unified diff.
func (e *Edit) Diff() string {
	if e.IsEmpty() {
		return ""
	}
	name := cmp.Or(e.Before.Name, "partitions.conf")
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` || strings.Contains(name, " ") {
		name = quoted
	}
	old := name
	if e.Before.IsEmpty() {
		// With no line to match, patch would add the rules to any file, such as the
		// real one when this path is mistyped. Now it can only create a file.
		old = "/dev/null"
	}
	return fmt.Sprintf("--- %s\n+++ %s\n%s", old, name, unifiedDiff(e.Before.text, e.splices))
}
