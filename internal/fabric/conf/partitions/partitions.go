// Package partitions reads OpenSM's partitions.conf as OpenSM does, and works
// out edits to it.
//
// Anything that makes OpenSM discard the file, or spoils a broadcast group, is an error. Anything that OpenSM
// accepts, but reads differently from what the author probably meant, is a warning.
package partitions

import (
	"cmp"
	"sort"

	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A Config is the partitions of a subnet. The first is the default partition,
// which OpenSM always makes and which always holds every port.
type Config struct {
	// Name is the name of the partitions.conf file, or empty if there is no file.
	Name       string
	Partitions []*Partition
	Warnings   []source.Remark

	text     string
	rules    []*rule // in the order of the file
	byPKey   map[sa.PKey]*Partition
	unclosed bool // the last rule lacks its semicolon

	// unstable is an error that points to the first line which OpenSM may parse differently once any part of the file
	// is edited. Edit refuses a file that has such a line.
	unstable error
	// notPortable is an error that points to a line which only NVIDIA's subnet manager accepts, or nil.
	notPortable error
}

// Doubt returns an error that points to a risky line of the file: one that may make a subnet manager discard the file,
// or parse it differently than this package does. It returns nil if there is no such line.
func (c *Config) Doubt() error { return cmp.Or(c.unstable, c.notPortable) }

// Find returns the partition of a P_Key, or nil.
func (c *Config) Find(pkey sa.PKey) *Partition { return c.byPKey[pkey.Full()] }

// ruleOf returns the rule in which an entry is written.
func (c *Config) ruleOf(entry member) *rule {
	next := sort.Search(len(c.rules), func(i int) bool { return c.rules[i].colon > int(entry.start) })
	return c.rules[next-1]
}

// IsEmpty reports whether the file is absent, or has no text at all.
func (c *Config) IsEmpty() bool { return c.text == "" }

// HasRules reports whether the file has any rule. If not, OpenSM ignores it.
func (c *Config) HasRules() bool { return len(c.rules) > 0 }

// A Partition is all the rules for one P_Key, merged.
type Partition struct {
	// Name is the partition's name, made safe to print on a terminal.
	Name      string
	PKey      sa.PKey // with the membership bit set
	Generated bool    // no rule gives the P_Key, so OpenSM picks it

	Group *Group // nil unless the SM creates the broadcast group

	members []member
	rules   []*rule
	creator *rule // the rule that creates Group
}

// A Group is an IPoIB broadcast group.
type Group struct {
	Rate rate.Rate
	MTU  sa.MTU
	QKey uint32
	// SL is the service level in the file. Unless QoS is enabled, OpenSM ignores it and uses SL 0.
	SL uint8

	// Written says which of these values the file gives. The others are OpenSM's
	// defaults, and another subnet manager may have other defaults: for the rate,
	// NVIDIA's has 2.5 Gb/s.
	Written Written
}

// Written says which values of a Group are in the file.
type Written struct{ Rate, MTU, QKey, SL bool }

// Default returns what OpenSM sets up when it has no partitions.conf.
func Default() *Config {
	p := &Partition{
		Name:    "Default",
		PKey:    sa.DefaultPKey,
		Group:   &Group{Rate: rate.Default, MTU: ipoib.DefaultMTU, QKey: ipoib.DefaultQKey},
		members: []member{{kind: allAdapters, membership: Full}},
	}
	return &Config{Partitions: []*Partition{p}, byPKey: map[sa.PKey]*Partition{p.PKey: p}}
}

// Absent returns the Config for a partitions.conf that does not exist yet: OpenSM's defaults, with a warning that the
// file is missing.
func Absent(name string) *Config {
	c := Default()
	c.Name = name
	const message = "there is no such file, so this assumes that OpenSM runs without one. " +
		"Make sure of that: see partition_config_file in opensm.conf, and look for /etc/rdma/partitions.conf"
	c.Warnings = []source.Remark{{File: name, Message: message}}
	return c
}

// Line returns the line number of the rule that creates the partition's broadcast group or, without a group, of the
// rule that should get the flag ipoib. It is 0 for a default partition that has no rule.
func (p *Partition) Line() int {
	if r := p.groupRule(); r != nil {
		return r.line
	}
	return 0
}

// Indx0Line returns the line number of the partition's first rule with the flag indx0, or 0 if it has none.
func (p *Partition) Indx0Line() int {
	for _, r := range p.rules {
		if r.flags.indx0 {
			return r.line
		}
	}
	return 0
}

// groupRule returns the rule that creates the broadcast group. If no rule does, it returns the rule that sets the
// most of rate, mtu, Q_Key and sl, since that rule needs only the flag ipoib to create the group.
func (p *Partition) groupRule() *rule {
	if p.creator != nil {
		return p.creator
	}
	var best *rule
	for _, r := range p.rules {
		if best == nil || r.flags.stated() > best.flags.stated() {
			best = r
		}
	}
	return best
}
