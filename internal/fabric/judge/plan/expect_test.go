package plan

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/sa"
)

// A cloud is a small fabric of tenants, as a snapshot with the SA's key shows it. Each
// adapter has one port. In conf, <a1> stands for the GUID of a1's first adapter.
type cloud struct {
	conf, expect string
	pkey         sa.PKey
	add, remove  string
	watchers     []string

	descriptions map[string]string // by the true name; "off" takes the adapter away
	unmapped     []string          // the hosts that the node name map lacks
	noFile       bool              // conf only gives the ports their tables
	change       func(*subnet.Snapshot)
}

var cloudAdapters = []string{
	"sm mlx5_0", "standby mlx5_0", "mgmt1 mlx5_0", "oss1 mlx5_0",
	"a1 mlx5_0", "a1 mlx5_1", "a2 mlx5_0", "b1 mlx5_0", "spare1 mlx5_0", "spare2 mlx5_0",
}

const (
	sharpGUID  = sa.GUID(0x5a00)
	switchGUID = sa.GUID(0x5b00)

	closedDefault = "Default=0x7fff,ipoib : ALL=limited, SELF=full, <sm>=full, <standby>=full, <mgmt1>=full;\n"
	openDefault   = "Default=0x7fff,ipoib : ALL=full;\n"
	twoTenants    = "acme=0x21,ipoib,defmember=full : <a1>, <a1/1>, <a2>;\nbeta=0x22,ipoib,defmember=full : <b1>;\n"
)

func guidOf(adapter string) sa.GUID {
	return sa.GUID(0x1001 + 0x10*slices.Index(cloudAdapters, adapter))
}

func withGUIDs(s string) string {
	return regexp.MustCompile(`<[\w/]+>`).ReplaceAllStringFunc(s, func(name string) string {
		host, number, _ := strings.Cut(strings.Trim(name, "<>"), "/")
		return guidOf(host + " mlx5_" + cmp.Or(number, "0")).String()
	})
}

// entry writes a [[partition]]. Its lines are separated by semicolons.
func entry(pkey sa.PKey, lines string) string {
	if !strings.Contains(lines, "ipoib") {
		lines += `;ipoib = "hosts"`
	}
	return fmt.Sprintf("[[partition]]\npkey = %v\n%s\n", pkey, strings.ReplaceAll(lines, ";", "\n"))
}

func tenants(acmeHosts, betaHosts string) string {
	return `shared = "sm,standby,mgmt1,oss1"` + "\n" +
		entry(acme, `name = "acme";tenant = "acme";full = "`+acmeHosts+`"`) +
		entry(beta, `name = "beta";tenant = "beta";full = "`+betaHosts+`"`)
}

func (c cloud) snapshot(conf *partitions.Config) *subnet.Snapshot {
	sm, asker := guidOf("sm mlx5_0"), guidOf("mgmt1 mlx5_0")
	tables := conf.Tables(sm)
	leaf := subnet.End{Node: "leaf", NodeGUID: switchGUID}
	s := &subnet.Snapshot{
		From:     subnet.Viewpoint{Device: "mlx5_0", GUID: asker, PKeys: tables.Of(asker), Keyed: true},
		Managers: []subnet.Manager{{GUID: sm, State: subnet.Master}, {GUID: guidOf("standby mlx5_0"), State: subnet.Standby}},
		Devices: []subnet.Device{
			{End: leaf, Kind: subnet.Switch, GUID: switchGUID},
			{End: subnet.End{NodeGUID: sharpGUID - 1}, Kind: subnet.AggregationNode, GUID: sharpGUID},
		},
	}
	names := map[sa.GUID]string{}
	for i, adapter := range cloudAdapters {
		host, _, _ := strings.Cut(adapter, " ")
		guid := guidOf(adapter)
		leaf.Number = i + 1
		end := subnet.End{Node: cmp.Or(c.descriptions[host], adapter), NodeGUID: guid - 1, Number: 1}
		if end.Node != "off" {
			s.Ports = append(s.Ports, &subnet.Port{End: end, GUID: guid, Link: subnet.ParseLink("4xEDR"), MTU: 5, Peer: leaf, PKeys: tables.Of(guid)})
		}
		if !slices.Contains(c.unmapped, host) {
			names[guid-1] = adapter
		}
	}
	if c.change != nil {
		c.change(s)
	}
	return s.WithNames(names)
}

func (c cloud) tryPlan(t *testing.T) (*Plan, error) {
	t.Helper()
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	conf, err := partitions.Parse("partitions.conf", strings.NewReader(withGUIDs(cmp.Or(c.conf, closedDefault+twoTenants))))
	must(err)
	opts := Options{Change: partitions.Change{PKey: c.pkey}, Watchers: c.watchers}
	if c.add != "" {
		opts.Add, err = expectfile.ParseMembers(withGUIDs(c.add), partitions.Full)
		must(err)
	}
	if c.remove != "" {
		opts.Remove, err = expectfile.ParsePorts(withGUIDs(c.remove))
		must(err)
	}
	if c.expect != "" {
		opts.Expect, err = expectfile.Parse("expect.toml", strings.NewReader(withGUIDs(c.expect)))
		must(err)
		opts.MeetExpect = opts.IsEmpty()
	}
	fabric := NewTopology(subnet.NewModel(c.snapshot(conf)), nil)
	if c.noFile {
		conf = nil
	}
	return New(fabric, conf, opts)
}

func (c cloud) plan(t *testing.T) *Plan {
	t.Helper()
	p, err := c.tryPlan(t)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const factoryName = "MT4123 ConnectX6 Mellanox Technologies"

var defaultEntry = entry(sa.DefaultPKey, `full = "sm,standby,mgmt1"`)

func hostsGroup(s *subnet.Snapshot) {
	s.Partitions = []*subnet.Partition{{PKey: storage, Group: &subnet.Group{Rate: gbps(40), MTU: 5, QKey: 0x0b1b}}}
}

func manyRules(count int, members string) string {
	var rules strings.Builder
	for n := range count {
		fmt.Fprintf(&rules, "%d : %s;\n", n+1, members)
	}
	return rules.String()
}

func TestEditsOfMembers(t *testing.T) {
	for name, tt := range map[string]struct {
		cloud
		severity finding.Severity
		says     []string
		omits    []string
	}{
		"nothing to do": {cloud: cloud{expect: tenants("a[1-2]", "b1") + defaultEntry}, says: []string{"Nothing to change"}, omits: []string{"Warning"}},
		"a host moves": {
			cloud: cloud{expect: tenants("a1", "b1,a2")},
			says:  []string{"acme (P_Key 0x8021): removes a2.", "beta (P_Key 0x8022): adds a2 as full.", "a2 can newly talk to b1, in beta.", "SIGHUP, which is enough", "=full; # a2 mlx5_0"},
			omits: []string{"Warning", "safe rate"},
		},
		"a new tenant": {
			cloud: cloud{expect: tenants("a[1-2]", "b1") + entry(0x8023, `tenant = "gamma";full = "spare[1-2]";slot0 = true;min_group_rate = 100`)},
			says: []string{
				"Warning: this moves the parent interface (ib0) of spare[1-2] from Default (P_Key 0xffff) to gamma", "+gamma=0x8023,ipoib,rate=16,indx0 :",
				"spare[1-2] can newly talk to each other, in gamma.", "no watcher is in gamma", "SIGHUP, which is enough",
			},
			omits: []string{"mistyped"},
		},
		"a watcher is in it": {
			cloud: cloud{expect: tenants("a[1-2]", "b1") + entry(0x8023, `tenant = "gamma";full = "spare1,oss1"`), watchers: []string{"oss1"}},
			omits: []string{"no watcher"},
		},
		"the named watcher is not": {
			cloud: cloud{expect: tenants("a[1-2]", "b1") + entry(0x8023, `tenant = "gamma";full = "spare1,mgmt1"`), watchers: []string{"oss1"}},
			says:  []string{"no watcher is in gamma, so none will see its group, or who has joined it. The watchers are oss1"},
		},
		"a group is raised, never lowered": {
			cloud: cloud{conf: closedDefault + "a=1,ipoib,rate=16:<a1>;b=2,ipoib:<b1>;", expect: entry(0x8001, `limited = "a1:mlx5_0";min_group_rate = 40`) + entry(0x8002, `limited = "b1";min_mtu = 4096`)},
			says:  []string{"the MTU goes from 2048 bytes to 4096 bytes", "Then restart the SM"},
			omits: []string{"the rate goes"},
		},
		"a group that a host has made keeps its values": {
			cloud: cloud{conf: closedDefault + "st=0x10 : <mgmt1>=full;", expect: entry(storage, `full = "mgmt1"`), change: hostsGroup},
			says:  []string{"+st=0x10,ipoib,rate=7,mtu=5 :", "SIGHUP, which is enough"},
		},
		"unless they are too low": {
			cloud: cloud{conf: closedDefault + "st=0x10 : <mgmt1>=full;", expect: entry(storage, `full = "mgmt1";min_group_rate = 100`), change: hostsGroup},
			says:  []string{"+st=0x10,ipoib,rate=16,mtu=5 :", "Then restart the SM"},
		},
		"the file is not the fabric's": {
			cloud: cloud{pkey: acme, remove: "a2", change: func(s *subnet.Snapshot) { s.Ports[7].PKeys = []sa.PKey{0x7fff, 0x22} }},
			says:  []string{"Warning: even without this edit, the file gives b1 other partitions"},
		},
		"a watcher is lowered": {cloud: cloud{conf: openDefault, expect: defaultEntry, watchers: []string{"oss1"}}, says: []string{"oss1 is a watcher"}},
		"too many P_Keys": {
			cloud: cloud{conf: closedDefault + manyRules(usualTableSize-1, "<oss1>"), pkey: 0x9000, add: "oss1,spare1"},
			says:  []string{"Warning: oss1 would be in more than 128 partitions"},
		},
		"only one partition": {cloud: cloud{expect: tenants("a1", "b1,spare1"), pkey: acme}, says: []string{"removes a2"}, omits: []string{"spare1"}},
		"a host that is off is skipped, and kept": {
			cloud:    cloud{expect: tenants("a1", "b1,a2"), descriptions: map[string]string{"a2": "off"}},
			severity: finding.Warning,
			says:     []string{"this skips a2. That is not on the fabric", "is only down", "may boot into it again", "`--pkey 0x8021 --remove <a2>`", "Nothing to change"},
		},
		"unless its GUID is given": {
			cloud: cloud{expect: tenants("a1", "b1,<a2>"), descriptions: map[string]string{"a2": "off"}},
			says:  []string{"removes <a2>", "adds <a2> as full", "is no port of the topology"},
		},
		"or it is removed": {
			cloud: cloud{expect: tenants("a1", "b1"), descriptions: map[string]string{"a2": "off"}, pkey: acme, remove: "<a2>"},
			says:  []string{"removes <a2>"},
		},
		"or the entry has no members": {
			cloud: cloud{expect: entry(acme, `tenant = "acme";ipoib = "none"`), descriptions: map[string]string{"a2": "off"}},
			says:  []string{"removes a1, <a2>", "+acme=0x21,ipoib,defmember=full : NONE;"},
		},
		"a booting host is kept": {
			cloud:    cloud{expect: tenants("a[1-2],spare1", "b1"), descriptions: map[string]string{"a2": factoryName}, unmapped: []string{"a2"}},
			severity: finding.Warning,
			says:     []string{`<a2> (calls itself "MT4123`, "at leaf port 7", "adds spare1 as full"},
		},
		"outside a tenant that is no fault": {
			cloud: cloud{conf: closedDefault + "st=0x10 :\n\t0xdead, # oss9 mlx5_0\n\t<oss1>=full;", expect: entry(storage, `full = "oss1";ipoib = "none"`)},
			says:  []string{"not on the fabric; the file's comment says oss9 mlx5_0"},
		},
		"adapters of another scheme are kept": {
			cloud:    cloud{expect: tenants("a1,a2:mlx5_0", "b1"), descriptions: map[string]string{"a2": "a2 HCA-1"}, unmapped: []string{"a2"}},
			severity: finding.Warning,
			says:     []string{"this skips a2:mlx5_0. That may be on the fabric", "Nothing to change"},
		},
		"an open Default is no reason to refuse": {
			cloud: cloud{conf: openDefault + twoTenants, expect: tenants("a[1-2],spare1", "b1")},
			says:  []string{"the hosts of acme, beta can still talk to outsiders in Default", "name its members in a [[partition]] entry", "no host can newly talk to another"},
		},
		"Default is closed": {
			cloud: cloud{conf: openDefault + twoTenants, expect: tenants("a[1-2]", "b1") + defaultEntry},
			says:  []string{"lowers a[1-2], b1, oss1, spare[1-2] to limited", "ALL_SWITCHES=full", "SELF=full", "5a00=full; # aggregation node", "<standby>=full", "<sm>=full"},
			omits: []string{"can still talk"},
		},
		"but not to a port with no name": {
			cloud: cloud{
				conf: openDefault + twoTenants, expect: tenants("a[1-2]", "b1") + defaultEntry,
				descriptions: map[string]string{"spare1": factoryName}, unmapped: []string{"spare1"},
			},
			severity: finding.Warning,
			says:     []string{"`--pkey 0xffff --add <spare1>=limited`", "can still talk to outsiders in Default (P_Key 0xffff), such as <spare1>"},
		},
		"Default is closed with no expect file": {
			cloud: cloud{conf: openDefault + twoTenants, pkey: sa.DefaultPKey, add: "*=limited,oss1=full", watchers: []string{"spare2"}},
			says:  []string{"lowers a[1-2], b1, spare1 to limited", "must see every port: mgmt1, sm, spare2, standby"},
		},
		"SELF becomes a GUID": {
			cloud: cloud{conf: closedDefault + "st=0x10,ipoib : SELF=full;", expect: entry(storage, `full = "sm"`)},
			says:  []string{"SELF goes", "<sm>=full; # sm mlx5_0"},
		},
		"a new full member of Default": {
			cloud: cloud{pkey: sa.DefaultPKey, add: "a2"},
			says:  []string{"Warning: with full membership of Default (P_Key 0xffff), a2 can now reach its limited members: b1, oss1, spare[1-2]."},
		},
		"a name is enough outside the tenants": {
			cloud: cloud{expect: tenants("a[1-2]", "b1") + entry(storage, `full = "oss1";limited = "spare1"`), unmapped: []string{"spare1"}},
			says:  []string{"adds spare1 as limited", "oss1 can newly talk to spare1"},
		},
		"a GUID needs no map": {cloud: cloud{expect: tenants("a[1-2],<spare1>", "b1"), unmapped: []string{"spare1"}}, says: []string{"adds spare1 as full"}},
		"one adapter leaves":  {cloud: cloud{pkey: acme, remove: "a1:mlx5_1,b1"}, says: []string{"removes a1:mlx5_1.", "b1 was no member of acme"}},
		"everyone leaves":     {cloud: cloud{conf: closedDefault + "st=0x10:ALL,0xdead;", pkey: storage, remove: "*", add: "oss1=limited"}, says: []string{"a list takes the place of ALL", "0x000000000000dead"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := tt.plan(t)
			for _, phrase := range tt.says {
				wantText(t, p, withGUIDs(phrase))
			}
			wantNoText(t, p, append(tt.omits, "No edit", "%!")...)
			if p.Severity() != tt.severity || p.DiffSeverity() != tt.severity {
				t.Errorf("the severity is %v, want %v:\n%s", p.Severity(), tt.severity, render(t, p.WriteText))
			}
		})
	}
}

func TestHarmfulEditsAreRefused(t *testing.T) {
	for name, tt := range map[string]struct {
		cloud
		code, says string
	}{
		"a tenant's host in another tenant": {
			cloud{expect: tenants("a[1-2]", "b1"), pkey: beta, add: "a2"}, codeJoinsTenants,
			"let a2 talk to b1 in beta (P_Key 0x8022), and so end the isolation of acme, beta",
		},
		"a tenant whose hosts are all off": {
			cloud{expect: tenants("a[1-2]", "b1"), pkey: beta, add: "a2", change: without("b1")}, codeJoinsTenants, "put a2 into beta (P_Key 0x8022)",
		},
		"a full member of Default":       {cloud{expect: tenants("a[1-2]", "b1"), pkey: sa.DefaultPKey, add: "a2"}, codeJoinsTenants, "let a2 talk to b1, spare[1-2] in Default"},
		"an outsider that becomes full":  {cloud{expect: tenants("a[1-2]", "b1"), pkey: sa.DefaultPKey, add: "spare1"}, codeJoinsTenants, "let spare1 talk to a[1-2], b1"},
		"a GUID that nobody knows":       {cloud{expect: tenants("a[1-2]", "b1"), pkey: acme, add: "0xdead"}, codeJoinsTenants, "0x000000000000dead"},
		"the file itself joins them":     {cloud{expect: tenants("a[1-2]", "b1") + entry(storage, `full = "a1,b1"`)}, codeJoinsTenants, "talk to each other in Net8010"},
		"even while Default is open":     {cloud{expect: tenants("a[1-2]", "b1"), conf: openDefault + twoTenants, pkey: beta, add: "a1"}, codeJoinsTenants, "let a1 talk to b1"},
		"a name from a description":      {cloud{expect: tenants("a[1-2],spare1", "b1"), unmapped: []string{"spare1"}}, codeUntrustedName, "give spare1 access to a tenant"},
		"a server's name, in the open":   {cloud{expect: tenants("a[1-2]", "b1") + entry(storage, `full = "oss1";limited = "*"`), unmapped: []string{"oss1"}}, codeUntrustedName, "give oss1 access"},
		"the name of a host that is off": {cloud{expect: tenants("a[1-2]", "b1"), descriptions: map[string]string{"a2": "off", "spare1": "a2 mlx5_0"}, unmapped: []string{"spare1"}}, codeUntrustedName, "fabric --names"},
		"ALL, while a host is off": {
			cloud{conf: closedDefault + "st=0x10,ipoib : ALL=full;", expect: entry(storage, `full = "oss1,a2"`), descriptions: map[string]string{"a2": "off"}},
			codeHostIsOff, "replace ALL in st (P_Key 0x8010), but the topology has no port for a2",
		},
		"the standby":         {cloud{conf: openDefault, expect: entry(sa.DefaultPKey, `full = "sm,mgmt1"`)}, codeLowersManager, "from standby, which runs a subnet manager"},
		"the master, for now": {cloud{expect: entry(sa.DefaultPKey, `full = "standby,mgmt1"`)}, codeLowersManager, "from sm, which runs"},
		"the asker":           {cloud{expect: entry(sa.DefaultPKey, `full = "sm,standby"`)}, codeLowersManager, "from mgmt1, from which the topology was taken"},
		"the master, by flag": {cloud{conf: openDefault, pkey: sa.DefaultPKey, add: "sm=limited"}, codeLowersManager, "from sm"},
		"a switch":            {cloud{conf: openDefault, pkey: sa.DefaultPKey, add: "0x5b00=limited"}, codeLowersManager, "(switch)"},
		"an aggregation node": {cloud{conf: openDefault, pkey: sa.DefaultPKey, add: "0x5a00=limited"}, codeLowersManager, "(aggregation node)"},
		"a rate that is too high": {
			cloud{expect: entry(storage, `full = "oss1,spare1";min_group_rate = 200`)}, codeLocksOut, "Locked out of Net8010",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := tt.plan(t)
			diff, err := p.Diff(io.Discard)
			if got := refusalsOf(p); got != tt.code || diff != "" || err != nil || p.DiffSeverity() != finding.Critical {
				t.Errorf("got %q and %v, want %s:\n%s", got, err, tt.code, render(t, p.WriteText))
			}
			wantText(t, p, "No edit", tt.says)
			if j := decode(t, p).Edit; j.Refused == "" || j.Partitions != nil || j.Apply != "" {
				t.Errorf("the JSON offers the edit: %+v", j)
			}
		})
	}
}

func TestEditsThatCannotBeMade(t *testing.T) {
	limitedView := func(s *subnet.Snapshot) { s.From.PKeys = []sa.PKey{0x7fff} }
	noKey := func(s *subnet.Snapshot) {
		s.From.Keyed = false
		for _, port := range s.Ports {
			port.PKeys = nil
		}
	}
	for want, c := range map[string]cloud{
		"needs a topology that shows every port":         {expect: tenants("a1", "b1"), change: limitedView},
		"shows every port, but this port is a limited":   {pkey: sa.DefaultPKey, add: "*=limited", change: limitedView},
		"the topology must show the members":             {expect: tenants("a1", "b1"), noFile: true, change: noKey},
		"partitions.conf:2: a2 mlx5_0 is in st through":  {conf: closedDefault + "st=0x10 : ALL;", pkey: storage, remove: "a2"},
		"every port is in the default partition":         {pkey: sa.DefaultPKey, remove: "a2"},
		"a2 mlx5_0 is to be both added and removed":      {pkey: acme, add: "a2", remove: "<a2>"},
		"--remove: no port of the topology is named a2":  {pkey: acme, remove: "a2", descriptions: map[string]string{"a2": "off"}},
		"has no rule for P_Key 0x8010":                   {pkey: storage, remove: "a2"},
		"expect.toml has no [[partition]] for 0x8010":    {expect: tenants("a1", "b1"), pkey: storage},
		"expect.toml has no [[partition]], so":           {expect: "switches = 1"},
		"expect.toml:1: a2 mlx5_0 is given as both full": {expect: entry(storage, `full = "a2";limited = "<a2>"`)},
		"would have both 0x8001 and 0x8002 in slot 0":    {expect: entry(0x8001, `full = "a2";slot0 = true`) + entry(0x8002, `full = "<a2>";slot0 = true`)},
	} {
		if _, err := c.tryPlan(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestJSONListsGUIDsWithAndWithoutAFile(t *testing.T) {
	want := withGUIDs("0x8021 [] [{<a2> a2 mlx5_0 }] []\n" +
		"0x8022 [{<a2> a2 mlx5_0 full}] [] []\n" +
		"0x8023 [{<spare1> spare1 mlx5_0 limited}] [] [{<spare1> spare1 mlx5_0 limited}]\n")
	for _, noFile := range []bool{false, true} {
		c := cloud{expect: tenants("a1", "b1,a2") + defaultEntry + entry(0x8023, `limited = "spare1";slot0 = true`), noFile: noFile}
		edit := decode(t, c.plan(t)).Edit
		got := ""
		for _, part := range edit.Partitions {
			got += fmt.Sprintln(part.PKey, part.Add, part.Remove, part.Slot0)
		}
		if got != want || !edit.Partitions[2].New || edit.Partitions[2].Group == nil || (edit.Apply == "") != noFile {
			t.Errorf("with no file %t, got %+v and\n%swant\n%s", noFile, edit, got, want)
		}
		if paths := fmt.Sprint(edit.NewPaths); paths != "[{0x8022 [a2] [b1]}]" {
			t.Errorf("got the paths %s", paths)
		}
	}

	p := cloud{expect: tenants("a[1-2]", "b1") + defaultEntry, noFile: true}.plan(t)
	wantText(t, p, "Nothing to change: the fabric is already like this", "One that is off keeps its memberships", "does not show the group of acme")
	p = cloud{pkey: acme, remove: "a2", noFile: true}.plan(t)
	wantText(t, p, "removes a2", "There is no file to edit")
	wantNoText(t, p, "@@", "SIGHUP", "assumes")
}

func TestSummaryStaysShortWithTheWarningsFirst(t *testing.T) {
	for _, size := range []struct{ hosts, tenants, lines int }{{8, 2, 30}, {200, 100, 80}} {
		topology, conf, expect := manyTenants(size.hosts, size.tenants)
		summary := render(t, planExpect(t, topology, conf, expect).WriteText)
		if strings.Count(summary, "\n") > size.lines || strings.LastIndex(summary, "Warning:") > strings.Index(summary, "Change:") {
			t.Errorf("for %d hosts, got:\n%s", size.hosts, summary)
		}
	}
}

func TestLongListsAreCounted(t *testing.T) {
	var strangers, everyOther []string
	for n := range 40 {
		strangers = append(strangers, fmt.Sprintf("%#x=full", 0xd00+n))
		everyOther = append(everyOther, fmt.Sprint("gpu", 2*n))
	}
	c := cloud{conf: closedDefault + "st=0x10 : " + strings.Join(strangers, ",") + ";", expect: entry(storage, `limited = "*"`)}
	wantText(t, c.plan(t), "and 37 more", "`--add GUID=limited` for each port that --json lists")
	if got := foldHosts(map[string][]string{":mlx5_0": everyOther}); !slices.Equal(got, []string{"gpu[…]:mlx5_0 (40 hosts)"}) {
		t.Errorf("got %q", got)
	}
}

// without switches a host off.
func without(host string) func(*subnet.Snapshot) {
	return func(s *subnet.Snapshot) {
		s.Ports = slices.DeleteFunc(s.Ports, func(port *subnet.Port) bool { return subnet.HostOf(port.Node) == host })
	}
}
