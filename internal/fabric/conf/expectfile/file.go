// Package expectfile reads the expect file, in which a user says which hosts, switches and partitions one subnet
// should have. This package deals only in the names of hosts and ports. Package expect finds the ports that have
// those names on a fabric, and compares them with the file.
//
// Users keep their expect files across upgrades, so every later release must accept what this one accepts.
package expectfile

import (
	"fmt"
	"slices"
	"strings"

	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/ib/ipoib"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A File is an expect file that has been checked. It is not changed once in use.
type File struct {
	Path string // the file's path, as error messages and hints show it

	// Switches, SwitchLinks and SubnetManagers say how many switches, links between switches and subnet managers the
	// fabric must have at least. A count of 0 is not checked.
	Switches       int
	SwitchLinks    int
	SubnetManagers int

	// Shared names the ports that may talk to every tenant, and belong to none.
	Shared []Selector

	Hosts      []*Hosts
	Partitions []*Partition
}

// Hosts is one [[hosts]] entry. No host is in two entries.
type Hosts struct {
	Line  int
	Names []string
	// Ports is the least number of ports that each host must have on this subnet. It is 1 or more.
	Ports int
	// MinPortRate is the lowest link rate that the hosts' ports may have. If it is 0, rates are not checked.
	MinPortRate rate.Rate
	// Rails demands identical cabling: among hosts that have the same leaf switches and adapter names, the adapters of
	// one name, such as mlx5_0, must all go to the same leaf.
	Rails bool
	// Optional means that the hosts may be off, and are never listed as hosts for the scheduler to drain.
	Optional bool
}

// A Partition is one [[partition]] entry. No two entries have the same P_Key or name.
type Partition struct {
	Line int
	PKey sa.PKey // the partition's P_Key, with the full-membership bit set
	Name string  // may be empty

	// Members has the ports that the entry lists as members. In the default partition, every port that is not listed
	// is a member too; see Others.
	Members []Member

	IPoIB IPoIB
	// MinGroupRate is the lowest rate that the broadcast group may have. If it is 0, the rate is not checked.
	MinGroupRate rate.Rate
	// MinMTU is the least MTU of the broadcast group. Zero demands nothing.
	MinMTU sa.MTU

	// Tenant is the name of the tenant that owns the partition. It is empty if no tenant does.
	Tenant string
	// Slot0 demands this P_Key at index 0 of the P_Key table of the tenant's ports or, if the partition has no
	// tenant, of all members.
	Slot0 bool
}

// IPoIB is the value of the key ipoib in a [[partition]] entry. It says which member ports must have joined the
// broadcast group: one of each host, all of them, or none.
type IPoIB string

// The values of the key ipoib.
const (
	EachHost IPoIB = "hosts" // at least one port of each host must have joined the group
	EachPort IPoIB = "ports"
	NoIPoIB  IPoIB = "none" // the broadcast group is not checked
)

// Others returns the membership of the ports that the [[partition]] entry does not list by host or GUID. It is that of
// the member "*" if there is one. Otherwise such ports are limited members of the default partition, and are not
// members of any other.
func (p *Partition) Others() partitions.Membership {
	for _, member := range p.Members {
		if member.Everyone {
			return member.Membership
		}
	}
	if p.PKey == sa.DefaultPKey {
		return partitions.Limited
	}
	return partitions.NotMember
}

// String names the partition for a person: "0x8010 (lustre)".
func (p *Partition) String() string {
	if p.Name == "" {
		return p.PKey.String()
	}
	return fmt.Sprintf("%v (%s)", p.PKey, p.Name)
}

// Partition returns the entry of a P_Key, or nil. The file may be nil.
func (f *File) Partition(pkey sa.PKey) *Partition {
	if f == nil {
		return nil
	}
	for _, p := range f.Partitions {
		if p.PKey == pkey.Full() {
			return p
		}
	}
	return nil
}

// HasTenants reports whether any partition is a tenant's. The file may be nil.
func (f *File) HasTenants() bool {
	return f != nil && slices.ContainsFunc(f.Partitions, func(p *Partition) bool { return p.Tenant != "" })
}

// PKey parses the value of --pkey, which is a P_Key, the name of one of the file's partitions, or "default". The result
// has the full-membership bit set. The file may be nil, and then no name is accepted.
func (f *File) PKey(word string) (sa.PKey, error) {
	word = strings.TrimSpace(word)
	if f == nil || !isLabel(word) {
		return ipoib.ParsePKey(word)
	}
	var names []string
	for _, p := range f.Partitions {
		if strings.EqualFold(p.Name, word) {
			return p.PKey, nil
		}
		if p.Name != "" {
			names = append(names, p.Name)
		}
	}
	if strings.EqualFold(word, "default") {
		return sa.DefaultPKey, nil
	}
	if names == nil {
		return 0, fmt.Errorf("%s is not a P_Key such as 0x8010, and %s gives no partition a name",
			secret.Quote(word), f.Path)
	}
	return 0, fmt.Errorf("%s is neither a P_Key such as 0x8010 nor a partition of %s, which has %s",
		secret.Quote(word), f.Path, text.List(names, 10))
}

// maxLabel is the length of the longest name of a partition or a tenant.
const maxLabel = 32

// isLabel reports whether a word can name a partition or a tenant. Such a name is
// safe in a shell and in partitions.conf, and cannot be taken for a number.
func isLabel(word string) bool {
	for i, c := range word {
		isLetter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		mayFollow := '0' <= c && c <= '9' || strings.ContainsRune("._-", c)
		if !isLetter && (i == 0 || !mayFollow) {
			return false
		}
	}
	return word != "" && len(word) <= maxLabel
}
