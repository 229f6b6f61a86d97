package expectfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/ib/ibtoml"
	"ipoib-agent/sa"
)

// These are the limits of one expect file. They leave ample room, since a subnet has LIDs for fewer than 49,152 ports
// and switches.
const (
	maxMiB     = 8
	maxEntries = 10_000 // the most [[hosts]] entries, and also the most [[partition]] entries
	// maxNames limits the host names in all lists of the file together, after ranges such as n[1-9] are expanded.
	maxNames = 1_000_000
	maxPorts = 255       // the most ports that the file may demand of one host
	maxCount = 1_000_000 // the most switches, links or subnet managers that the file may demand
)

// Load reads and checks a file. An empty path gives a nil File. See Parse for the errors.
func Load(path string) (*File, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Parse(path, f)
}

// A parser holds the state that is needed while the TOML tables of an expect file are checked and stored in a File.
type parser struct {
	*File
	toml   *tomlfile.File
	tables map[*Partition]*tomlfile.Table
	names  int // how many hosts and GUIDs the file's lists have had so far, for maxNames
}

// Parse reads and checks an expect file. Its error has a line for each problem, which
// names the file, the line and the key.
func Parse(name string, r io.Reader) (*File, error) {
	toml, err := tomlfile.Read(name, r, maxMiB)
	if err != nil {
		return nil, err
	}
	p := &parser{File: &File{Path: name}, toml: toml, tables: map[*Partition]*tomlfile.Table{}}
	var hostTables, partitionTables []*tomlfile.Table
	count := tomlfile.Integer[int](0, maxCount)
	top := tomlfile.Keys{
		"switches":        tomlfile.Into(&p.Switches, count),
		"switch_links":    tomlfile.Into(&p.SwitchLinks, count),
		"subnet_managers": tomlfile.Into(&p.SubnetManagers, count),
		"shared":          tomlfile.Into(&p.Shared, p.sharedPorts),
		"hosts":           tomlfile.Entries(&hostTables, "hosts", maxEntries),
		"partition":       tomlfile.Entries(&partitionTables, "partition", maxEntries),
	}
	toml.Learn("at the top, above the first [[hosts]] and [[partition]]", top)
	toml.Learn("in a [[hosts]]", p.hostKeys(&Hosts{}))
	toml.Learn("in a [[partition]]", p.partitionKeys(&Partition{}))
	toml.Top.Apply(top)

	p.readHosts(hostTables)
	p.readPartitions(partitionTables)
	// A problem at the top of the file may mean that the key `shared` was not read. The two checks below would
	// then report conflicts in entries that are correct.
	if !toml.Top.Faulty() {
		p.checkTenants()
		p.checkSlots()
	}
	if err := toml.Err(); err != nil {
		return nil, err
	}
	// A file that demands nothing is an error, because any fabric would pass. Such a file may be the empty output of
	// a command that failed.
	if p.Switches+p.SwitchLinks+p.SubnetManagers+len(p.Hosts)+len(p.Partitions) == 0 {
		return nil, fmt.Errorf("%s: the file expects nothing; `ipoib-agent fabric --learn` prints one", name)
	}
	return p.File, nil
}

func (p *parser) hostKeys(entry *Hosts) tomlfile.Keys {
	return tomlfile.Keys{
		"names":         tomlfile.Into(&entry.Names, p.hostNames),
		"ports":         tomlfile.Into(&entry.Ports, tomlfile.Integer[int](1, maxPorts)),
		"min_port_rate": tomlfile.Into(&entry.MinPortRate, ibtoml.Rate),
		"rails":         tomlfile.Into(&entry.Rails, tomlfile.Bool),
		"optional":      tomlfile.Into(&entry.Optional, tomlfile.Bool),
	}
}

func (p *parser) partitionKeys(entry *Partition) tomlfile.Keys {
	return tomlfile.Keys{
		"pkey":           tomlfile.Into(&entry.PKey, ibtoml.PKey(p.toml)),
		"name":           tomlfile.Into(&entry.Name, label),
		"full":           p.members(entry, partitions.Full),
		"limited":        p.members(entry, partitions.Limited),
		"ipoib":          tomlfile.Into(&entry.IPoIB, tomlfile.OneOf(EachHost, EachPort, NoIPoIB)),
		"min_group_rate": tomlfile.Into(&entry.MinGroupRate, ibtoml.Rate),
		"min_mtu":        tomlfile.Into(&entry.MinMTU, ibtoml.MTU),
		"tenant":         tomlfile.Into(&entry.Tenant, label),
		"slot0":          tomlfile.Into(&entry.Slot0, tomlfile.Bool),
	}
}

func (p *parser) readHosts(tables []*tomlfile.Table) {
	homes := map[string]*Hosts{}
	for _, table := range tables {
		entry := &Hosts{Line: table.Line, Ports: 1}
		table.Apply(p.hostKeys(entry))
		if !table.Has("names") {
			table.Problemf("", `has no names; write them as in names = "gpu[001-064]"`)
		}
		for _, name := range entry.Names {
			key := hostlist.Key(name)
			if other := homes[key]; other != nil {
				table.Problemf("names", "%s is also in the entry at line %d; a host belongs in one", name, other.Line)
				break
			}
			homes[key] = entry
		}
		p.Hosts = append(p.Hosts, entry)
	}
}

func (p *parser) readPartitions(tables []*tomlfile.Table) {
	byPKey := map[sa.PKey]*Partition{}
	byName := map[string]*Partition{}
	// tenants has each tenant's name as the file first spells it, since letter case does not matter.
	tenants := map[string]string{}
	for _, table := range tables {
		entry := &Partition{Line: table.Line}
		table.Apply(p.partitionKeys(entry))
		checkPartition(entry, table)
		name := strings.ToLower(entry.Name)
		if other := byPKey[entry.PKey]; other != nil && entry.PKey != 0 {
			table.Problemf("pkey", "%v already has the entry at line %d", entry.PKey, other.Line)
		}
		if other := byName[name]; other != nil && name != "" {
			table.Problemf("name", "the entry at line %d has the same name", other.Line)
		}
		byPKey[entry.PKey] = entry
		byName[name] = entry

		tenant := strings.ToLower(entry.Tenant)
		if tenants[tenant] == "" {
			tenants[tenant] = entry.Tenant
		}
		entry.Tenant = tenants[tenant]
		if !table.Faulty() {
			p.Partitions = append(p.Partitions, entry)
			p.tables[entry] = table
		}
	}
}

// hostNames parses a TOML value that is a host list such as "gpu[001-064]", or an array of such strings, and returns
// the expanded host names. A repeated name is returned once, but two forms of one host's name, such as n1 and n1.a.org,
// are an error.
func (p *parser) hostNames(value any) ([]string, error) {
	selectors, err := p.ports(value)
	if err != nil {
		return nil, err
	}
	var names []string
	seen := map[string]string{}
	for _, s := range selectors {
		if s.Hosts == nil || s.Adapter != "" {
			return nil, fmt.Errorf(`%s is not a list of whole hosts, such as "gpu[001-064]"`, tomlfile.Show(s.Text))
		}
		for _, name := range s.Hosts {
			first, repeated := seen[hostlist.Key(name)]
			if repeated && !strings.EqualFold(first, name) {
				return nil, fmt.Errorf("%s and %s are one host, since a name counts up to its first dot", first, name)
			}
			if !repeated {
				seen[hostlist.Key(name)] = name
				names = append(names, name)
			}
		}
	}
	if names == nil {
		return nil, errors.New("the list names no host")
	}
	return names, nil
}

func (p *parser) sharedPorts(value any) ([]Selector, error) {
	selectors, err := p.ports(value)
	if slices.ContainsFunc(selectors, func(s Selector) bool { return s.Everyone }) {
		return nil, errors.New(`"*" would leave no host to any tenant; name the hosts`)
	}
	return selectors, err
}

func (p *parser) members(entry *Partition, membership partitions.Membership) tomlfile.Setter {
	return func(value any) error {
		selectors, err := p.ports(value)
		for _, s := range selectors {
			entry.Members = append(entry.Members, Member{s, membership})
		}
		return err
	}
}

// ports parses a TOML value that is a string of port selectors, separated by commas or white space, or an array of such
// strings.
func (p *parser) ports(value any) ([]Selector, error) {
	var all []Selector
	for _, item := range tomlfile.List(value) {
		if p.names > maxNames {
			break
		}
		list, err := tomlfile.String(item)
		if err != nil {
			return nil, err
		}
		selectors, err := ParsePorts(list)
		if err != nil {
			return nil, err
		}
		for _, s := range selectors {
			p.names += s.size()
		}
		all = append(all, selectors...)
	}
	if p.names > maxNames {
		return nil, fmt.Errorf("the lists of the file have %w", source.TooMany("names", maxNames))
	}
	return all, nil
}

func label(value any) (string, error) {
	word, err := tomlfile.String(value)
	if err == nil && !isLabel(word) {
		return "", fmt.Errorf("%s is not a name: it starts with a letter, and has at most %d letters, digits, "+
			"'.', '-' and '_'", tomlfile.Show(value), maxLabel)
	}
	return word, err
}
