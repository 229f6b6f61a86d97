package agent_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/check/screen"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// An ipRig is a rig whose host has an IP layer, and a second port with ib1.
type ipRig struct {
	*rig
	*editedHost
	second *memsa.Port
}

// An editedHost shows what the simulator has no means for.
type editedHost struct {
	*memsa.IPHost
	edit func(*host.Inventory)
}

// Edit changes every scan. It must come before the daemon starts.
func (h *editedHost) Edit(edit func(*host.Inventory)) { h.edit = edit }

func (h *editedHost) Scan(watches func(string) bool) host.Inventory {
	inv := h.IPHost.Scan(watches)
	if h.edit != nil {
		h.edit(&inv)
	}
	return inv
}

const address = "10.1.0.1/16"

func withIP(t *testing.T, secondLink rate.Link, test func(r ipRig)) {
	withRig(t, func(r *rig) {
		second := r.host.AddPort(secondLink)
		second.AddInterface("ib1", sa.DefaultPKey)
		test(ipRig{r, &editedHost{IPHost: r.host.WithIP()}, second})
	})
}

func (r ipRig) run(source string) {
	r.daemon = start(r.T, parse(r, atOnce+source), agent.Options{Host: r.editedHost, Seed: *firstSeed})
	time.Sleep(time.Second)
}

func (r ipRig) addBond() {
	r.AddBond("bond0", "ib0", "ib1")
	r.SetAddresses("bond0", address)
}

// check makes one pass beside the daemon.
func (r ipRig) check(names ...string) *agent.Snapshot {
	r.Helper()
	s, err := r.CheckInterfaces(r.Context(), names...)
	if err != nil {
		r.Fatal(err)
	}
	return s
}

// wantScreen requires the start of the first line, and some phrases.
func (r ipRig) wantScreen(s *agent.Snapshot, first string, phrases ...string) {
	r.Helper()
	got := screen.Render(s, time.Now(), false)
	for _, phrase := range append(phrases, "") {
		if !strings.HasPrefix(got, first) || !strings.Contains(strings.Join(strings.Fields(got), " "), phrase) {
			r.Fatalf("want %q and %q in:\n%s", first, phrase, got)
		}
	}
}

func TestVerdictReachesUpToIP(t *testing.T) {
	addressed := func(r ipRig) { r.SetAddresses("ib0", address) }
	bonded, unplug, unplugFirst := ipRig.addBond, func(r ipRig) { r.second.Train(noCable) }, func(r ipRig) { r.port.Train(noCable) }
	childrenBonded := func(r ipRig) {
		for n, port := range []*memsa.Port{r.port, r.second} {
			port.SetPKeys(sa.DefaultPKey, storage)
			port.AddInterface(fmt.Sprintf("ib%d.8001", n), storage)
		}
		r.AddBond("bond0", "ib0.8001", "ib1.8001")
		r.SetAddresses("bond0", address)
	}
	bondDown := func(r ipRig) { r.Edit(func(inv *host.Inventory) { inv.Network.Bonds[0].Up = false }) }
	silent := func(r ipRig) { r.tap(lose) }
	takeDown := func(r ipRig) { _ = r.SetUp(ib0, 0, false) }
	noCarrier := func(n int) func(ipRig) {
		return func(r ipRig) { r.Edit(func(inv *host.Inventory) { inv.Interfaces[n].NoCarrier = true }) }
	}
	type steps = []func(ipRig)
	const ok, expect = "OK", "[[expect]]\n"
	for name, c := range map[string]struct {
		noCable       bool  // in the second port, since boot
		before, later steps // than the start of the daemon
		config        string
		first, says   string
		excused       string // the codes of group_excused
	}{
		"no address":                          {first: "WARNING: no_address", says: "ib0, ib1 have carrier, but IPoIB has no IP address"},
		"it is named before a lesser warning": {before: steps{func(r ipRig) { r.port.SetPKeys(0x7fff) }}, first: "WARNING: no_address", says: "pkey_limited"},
		"it is meant":                         {config: "ignore_warnings = ['no_address']", first: ok},
		"also for a partition":                {config: "[[group]]\npkey = 0xffff\nignore_warnings = ['no_address']", first: ok},
		"one rail has one":                    {before: steps{addressed}, first: ok, says: "note ib1: carrier, but no IP address"},
		"it comes late":                       {later: steps{addressed}, first: ok},
		"no container":                        {config: "[[group]]\npkey = 1\noptional = true", first: "WARNING: no_address"},
		"down with its address":               {before: steps{addressed}, later: steps{takeDown}, first: "CRITICAL: ib0: down_with_address", says: "`ip link set ib0 up`"},
		"while the SA is silent too":          {before: steps{addressed, silent}, later: steps{takeDown}, first: "CRITICAL: ib0: down_with_address"},
		"that is ignored": {before: steps{addressed, func(r ipRig) { r.SetAddresses("ib1", "10.2.0.1/16") }}, later: steps{takeDown},
			config: "ignore_warnings = ['down_with_address']", first: ok},
		"no carrier with an address":         {before: steps{addressed, noCarrier(0)}, first: "CRITICAL: ib0: no_carrier"},
		"no carrier without one":             {before: steps{addressed, noCarrier(1)}, first: "WARNING: ib1: no_carrier"},
		"no carrier in a bond that works":    {before: steps{bonded, noCarrier(1)}, first: "WARNING: ib1: bond_degraded", says: "warning no_carrier"},
		"no carrier in a bond that does not": {before: steps{bonded, noCarrier(0)}, first: "CRITICAL: ib0: no_carrier"},
		"only an unwatched port has carrier": {later: steps{func(r ipRig) { _ = r.SetUp(ib0, 0, false) }},
			config: "devices = ['*', '!mlx5_1/1']\nignore_warnings = ['no_ipoib']", first: ok},
		"a container": {before: steps{func(r ipRig) { r.port.SetPKeys(sa.DefaultPKey, storage) }},
			config: "[[group]]\npkey = 1\ndevice = 'mlx5_0'", first: ok},
		"that has the second port": {before: steps{func(r ipRig) { r.Edit(func(inv *host.Inventory) { inv.Interfaces = inv.Interfaces[:1] }) }},
			config: "[[group]]\npkey = 0xffff\ndevice = 'mlx5_1'", first: ok},
		"addresses cannot be read": {before: steps{func(r ipRig) { r.Edit(func(inv *host.Inventory) { inv.Network.AddressesKnown = false }) }},
			first: ok, says: "note ib0, ib1: its IP addresses could not be read"},
		"an empty bond has it": {before: steps{func(r ipRig) { r.AddBond("bond0"); r.SetAddresses("bond0", address) }},
			first: "WARNING: no_address", says: "the bond is empty"},
		"and has refused them": {before: steps{func(r ipRig) {
			r.AddBond("bond0")
			r.SetAddresses("bond0", address)
			_, _ = r.SetUp(ib0, 0, false), r.SetUp(ib1, 0, false)
		}}, first: "WARNING: ib0: no_ipoib", says: "the bond is empty"},

		"a sound bond":         {before: steps{bonded}, first: ok},
		"it loses its reserve": {before: steps{bonded}, later: steps{unplug}, first: "WARNING: ib1: bond_degraded; in 1 of 2", says: "check the cable", excused: "bond_degraded"},
		"it fails over":        {before: steps{bonded}, later: steps{unplugFirst}, first: "WARNING: ib0: bond_degraded", says: "works through ib1", excused: "bond_degraded"},
		"ignoring that drains nobody": {before: steps{bonded}, later: steps{unplug}, config: "ignore_warnings = ['bond_degraded']",
			first: ok, excused: "bond_degraded"},
		"nor does a silent SA":   {before: steps{bonded}, later: steps{unplug, silent}, first: "UNKNOWN", excused: "bond_degraded"},
		"a member is taken down": {before: steps{bonded}, later: steps{func(r ipRig) { _ = r.SetUp(ib1, 0, false) }}, first: "WARNING: ib1: bond_degraded"},
		"no member is left":      {before: steps{bonded}, later: steps{unplug, unplugFirst}, first: "CRITICAL: ib0: link_down", says: "lost all its members"},
		"both are taken down": {before: steps{bonded}, later: steps{func(r ipRig) { _, _ = r.SetUp(ib0, 0, false), r.SetUp(ib1, 0, false) }},
			first: "CRITICAL: ib0: down_with_address", says: "lost all its members"},
		"a member shares its group": {before: steps{bonded, func(r ipRig) { r.second.AddInterface("ib1.clone", sa.DefaultPKey) }},
			later: steps{unplug}, first: "CRITICAL: ib1: link_down"},
		"it keeps a useless one":  {before: steps{bonded}, later: steps{func(r ipRig) { r.port.Train(oneLane) }}, first: "CRITICAL: ib0: port_too_slow", says: "active_slave ib1"},
		"a bond of children":      {before: steps{childrenBonded}, later: steps{unplug}, first: "WARNING: ib1: bond_degraded", excused: "bond_degraded bond_degraded"},
		"whose parent is in use":  {before: steps{childrenBonded, addressed}, later: steps{unplugFirst}, first: "CRITICAL: ib0: link_down", excused: "bond_degraded"},
		"an expected bond":        {before: steps{bonded}, later: steps{unplugFirst}, config: expect + "interface = 'bond0'\npkey = 0xffff\naddress = '10.1.0.0/16'\nmin_mtu = 2044", first: "WARNING", excused: "bond_degraded"},
		"both members expected":   {before: steps{bonded}, later: steps{unplug}, config: expect + "interface = 'ib*'\ncount = 2", first: "CRITICAL: expected 2", excused: "bond_degraded"},
		"a bond counts only once": {before: steps{bonded}, config: expect + "interface = '*'\ncount = 3", first: "CRITICAL", says: "but found 2"},
		"the bond is down": {before: steps{bonded, bondDown, func(r ipRig) { r.SetAddresses("ib1", "10.2.0.1/16") }},
			first: "CRITICAL: ib0: down_with_address", says: "ib0, ib1: down_with_address bond0 is administratively down, but still has"},
		"and has no address": {before: steps{func(r ipRig) { r.AddBond("bond0", "ib0", "ib1"); r.SetAddresses("ib1", address) }, bondDown},
			first: ok, says: "note ib0, ib1: bond0 is administratively down"},
		"and has the expected address": {before: steps{bonded, bondDown}, config: expect + "address = '10.1.0.0/16'", first: "CRITICAL", says: "ip link set bond0 up"},
		"an expected bond is empty": {before: steps{addressed, func(r ipRig) { r.AddBond("bond0") }}, config: expect + "interface = 'bond0'",
			first: "CRITICAL", says: "bond0 has no IPoIB member"},

		"an unused port":           {noCable: true, before: steps{addressed}, first: "WARNING: ib1: unused_port", says: `"!mlx5_1/1"`, excused: "unused_port"},
		"ignored":                  {noCable: true, before: steps{addressed}, config: "ignore_warnings = ['unused_port']", first: ok, excused: "unused_port"},
		"while the SA is silent":   {noCable: true, before: steps{addressed, silent}, first: "UNKNOWN", excused: "unused_port"},
		"others meet the expect":   {noCable: true, before: steps{addressed}, config: expect + "pkey = 0xffff", first: "WARNING", excused: "unused_port"},
		"it is expected":           {noCable: true, before: steps{addressed}, config: expect + "interface = 'ib1'", first: "CRITICAL: ib1: link_down"},
		"a [[group]] asks for it":  {noCable: true, before: steps{addressed}, config: "[[group]]\npkey = 0xffff", first: "CRITICAL: ib1: link_down"},
		"an optional one does not": {noCable: true, before: steps{addressed}, config: "[[group]]\npkey = 0xffff\noptional = true", first: "WARNING", excused: "unused_port"},
		"it has an address":        {noCable: true, before: steps{func(r ipRig) { r.SetAddresses("ib1", address) }}, first: "CRITICAL: ib1: link_down"},
		"it has a child":           {noCable: true, before: steps{addressed, func(r ipRig) { r.second.AddInterface("ib1.8001", storage) }}, first: "CRITICAL: ib1: link_down"},
		"no other port works":      {noCable: true, before: steps{unplugFirst}, first: "CRITICAL"},
		"a used port loses its cable and its address": {before: steps{addressed, func(r ipRig) { r.SetAddresses("ib1", "10.2.0.1/16") }},
			later: steps{unplug, func(r ipRig) { r.SetAddresses("ib1") }}, first: "CRITICAL: ib1: link_down"},

		"the expected address": {before: steps{addressed}, config: expect + "address = '10.1.0.0/16'\nmembership = 'full'", first: ok},
		"none":                 {before: steps{addressed}, config: expect + "interface = 'ib1'\naddress = '10.1.0.0/16'", first: "CRITICAL", says: "ib1 has no IP address"},
		"in another subnet":    {before: steps{addressed}, config: expect + "interface = 'ib0'\naddress = '10.2.0.0/16'", first: "CRITICAL", says: "ib0 has the address 10.1.0.1/16"},
		"a server is demoted": {before: steps{addressed}, later: steps{func(r ipRig) { r.port.SetPKeys(0x7fff) }},
			config: "ignore_warnings = ['pkey_limited']\n" + expect + "interface = 'ib0'\nmembership = 'full'", first: "CRITICAL", says: "only a limited member of 0xffff"},
		"a client is promoted": {before: steps{addressed}, config: expect + "membership = 'limited'", first: "CRITICAL", says: "is a full member"},
	} {
		t.Run(name, func(t *testing.T) {
			withIP(t, map[bool]rate.Link{false: edr, true: noCable}[c.noCable], func(r ipRig) {
				for _, step := range c.before {
					step(r)
				}
				r.run(c.config)
				for _, step := range c.later {
					step(r)
				}
				time.Sleep(2 * interval)
				r.wantScreen(r.Snapshot(), c.first, c.says)
				r.wantScreen(agent.New(parse(r, c.config), agent.Options{Host: r.editedHost}).Check(r.Context()), c.first, c.says)

				var excused []string
				for _, e := range r.Snapshot().Groups {
					if labels := fmt.Sprintf(`{code=%q,device=%q,pkey=%q,port="1"}`, e.Excused, e.Device, e.PKey); e.Excused != "" {
						excused = append(excused, string(e.Excused))
						if logged := strings.Contains(r.logged(), "warning="+string(e.Excused)); logged == (c.first == ok) {
							r.Errorf("the journal is:\n%s", r.logged())
						}
						r.wantMetric("1", "group_excused", labels)
						r.wantMetric(map[bool]string{false: "1"}[c.first == ok], "warning", labels)
					}
				}
				if got := strings.Join(excused, " "); got != c.excused {
					r.Errorf("the excuses are %q, want %q", got, c.excused)
				}
			})
		})
	}
}

func TestPortThatHadAGroupBeforeTheRebootIsNotUnused(t *testing.T) {
	withIP(t, edr, func(r ipRig) {
		state := r.TempDir()
		r.daemon = start(r.T, parse(r, atOnce), agent.Options{Host: r.editedHost, StateDir: state})
		r.after(time.Second, joined+"; "+joined)
		r.stop()
		r.second.Train(noCable)
		rebooted := r.host.WithIP()
		rebooted.SetAddresses("ib0", address)
		for dir, want := range map[string]string{state: "CRITICAL: ib1: link_down", "": "WARNING: ib1: unused_port"} {
			r.wantScreen(agent.New(parse(r, ""), agent.Options{Host: rebooted, StateDir: dir}).Check(r.Context()), want)
		}
	})
}

func TestPortThatIsAskedAboutIsNotUnused(t *testing.T) {
	withIP(t, noCable, func(r ipRig) {
		r.SetAddresses("ib0", address)
		r.run("")
		r.wantScreen(r.check(), "WARNING: ib1: unused_port")
		r.wantScreen(r.check("ib1"), "CRITICAL: ib1: link_down")
	})
}

func TestOnlyAPortThatMayBeSpareIsOfferedToBeLeftOut(t *testing.T) {
	for name, c := range map[string]struct {
		link    rate.Link // before it is unplugged
		setUp   func(ipRig)
		config  string
		offered bool
	}{
		"nothing shows a use": {offered: true},
		"it had a group":      {link: edr},
		"it has an address":   {setUp: func(r ipRig) { r.SetAddresses("ib1", address) }},
		"it is in a bond":     {setUp: ipRig.addBond},
		"it is the only one":  {config: "devices = ['mlx5_1']"},
	} {
		withIP(t, c.link, func(r ipRig) {
			if c.setUp != nil {
				c.setUp(r)
			}
			r.run(c.config)
			r.second.Train(noCable)
			if hint := r.check("ib1").Groups[0].Hint; !strings.HasPrefix(hint, "check the cable") || strings.Contains(hint, "leave it out") != c.offered {
				r.Errorf("%s: %s", name, hint)
			}
		})
	}
}

func TestHealthyHostWithAnEmptyFileIsQuiet(t *testing.T) {
	withIP(t, edr, func(r ipRig) {
		r.addBond()
		r.SetNeighbours(host.NeighbourTable{Entries: 600, Thresholds: [3]int{128, 512, 1024}, Overflows: 7})
		r.daemon = start(r.T, parse(r, ""), agent.Options{Host: r.editedHost, StateDir: r.TempDir()})
		time.Sleep(2 * interval)
		r.drain()
		const passes = 300
		time.Sleep(passes * 30 * time.Second)
		if sent := r.drain(); len(sent) > 2*(passes+5) || countSets(sent) > 0 {
			r.Errorf("two ports sent %d requests in %d intervals, %d of them Sets", len(sent), passes, countSets(sent))
		}
		r.wantLogged(2, "\n") // one line for each port
		r.wantMetric("", "warning")
		if got := screen.Render(r.check(), time.Now(), false); !strings.HasPrefix(got, "OK: in 2 of 2 groups") || strings.Contains(got, "note") {
			r.Error(got)
		}
	})
}

func TestAddressThatIsNotKnownIsNotJudged(t *testing.T) {
	withRig(t, func(r *rig) {
		s := agent.New(parse(r, "[[expect]]\naddress = '10.1.0.0/16'"), r.options()).RunOnce(r.Context())
		if s.Severity() != finding.Unknown || s.Warnings != nil || s.Groups[0].Addresses != nil {
			r.Errorf("got %+v", s)
		}
	})
}

func TestCheckOfABondOrItsMember(t *testing.T) {
	withIP(t, edr, func(r ipRig) {
		r.AddBond("bond0", "ib0", "ib1")
		r.run("[[expect]]\ninterface = 'bond0'\nmin_port_rate = 100")
		r.wantScreen(r.check("ib0"), "WARNING: no_address", "give bond0 an address")
		r.SetAddresses("bond0", address)
		r.second.Train(noCable)
		r.wantScreen(r.check("bond0"), "WARNING: ib1: bond_degraded; in 1 of 2")
		r.wantScreen(r.check("ib0"), "OK")
		if e := r.check("ib0").Groups[0]; e.Bond != "bond0" || !slices.Equal(e.Addresses, []string{address}) || e.Membership != "full" {
			r.Errorf("the JSON has %+v", e)
		}
		r.port.Train(qdr)
		time.Sleep(time.Second)
		r.wantScreen(r.check("bond0"), "CRITICAL: expected", "the port of ib0 runs at 40 Gb/s")
	})
}

func TestJournalEndsABondsWarningOnlyWhenItIsWhole(t *testing.T) {
	withIP(t, edr, func(r ipRig) {
		r.addBond()
		r.run("")
		for _, port := range []*memsa.Port{r.second, r.port} {
			port.Train(noCable)
			time.Sleep(time.Minute)
		}
		r.wantLogged(1, "has lost all its members")
		r.wantLogged(0, "ended=")
		for _, port := range []*memsa.Port{r.second, r.port} {
			port.Train(edr)
			time.Sleep(time.Minute)
		}
		r.wantLogged(1, "ended=bond_degraded")
	})
}

func TestFullMembershipIsAMetricOfItsOwn(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(atOnce + "ignore_warnings = ['pkey_limited']")
		for key, want := range map[sa.PKey]string{0xffff: "1", 0x7fff: "0", storage: ""} {
			r.port.SetPKeys(key)
			time.Sleep(interval)
			r.wantMetric(want, "partition_full_member", `pkey="0xffff"`)
		}
	})
}

func TestFlappingEndsByItself(t *testing.T) {
	const steady, flapping = joined + "; " + joined, joined + " flapping; " + joined
	withIP(t, edr, func(r ipRig) {
		r.addBond()
		r.run("interval = '47m'")
		for range 3 { // being taken down does not count
			_ = r.SetUp(ib0, 0, false)
			time.Sleep(time.Second)
			_ = r.SetUp(ib0, 0, true)
			r.after(time.Second, steady)
		}
		r.wantLogged(0, "lasted=")
		r.Flap("ib0")
		r.after(10*time.Minute, steady)
		r.port.Train(noCable)
		time.Sleep(time.Minute)
		r.port.Train(edr)
		r.after(9*time.Minute, steady)
		r.Flap("ib0")
		r.after(40*time.Minute-time.Second, flapping)
		r.wantMetric("1", "warning", `code="flapping",device="mlx5_0"`)
		r.after(time.Second, steady)
		r.wantLogged(1, "warning=flapping")
		r.wantLogged(1, "interface=ib0 ended=flapping")
		r.wantLogged(2, "cause=no_carrier times=1")
	})
}

func TestLineThatEndsAnOutageHasItsLengthAndCause(t *testing.T) {
	withIP(t, noCable, func(r ipRig) {
		r.addBond()
		r.run("")
		r.port.Train(noCable)
		time.Sleep(time.Minute)
		r.fabric.StopSM()
		r.port.Train(edr)
		time.Sleep(30 * time.Second)
		r.restartSM(gbps40)
		r.port.Train(edr)
		time.Sleep(time.Second)
		r.wantLogged(1, `interface=ib0 lasted=1m30s cause="link_down, then no_sm"`)

		r.restartSM(gbps40) // between two passes
		time.Sleep(interval)
		r.wantLogged(1, `lasted="at most `)
		r.wantLogged(1, `cause="the subnet manager had lost the membership"`)

		r.second.Train(edr)
		time.Sleep(time.Second)
		r.wantLogged(1, `interface=ib1 lasted="at least 2m3s" cause=link_down`)
		r.wantLogged(3, "lasted=")
	})
}

func TestOutageOfCarrierAloneGetsALine(t *testing.T) {
	withIP(t, edr, func(r ipRig) {
		var noCarrier atomic.Bool
		r.Edit(func(inv *host.Inventory) { inv.Interfaces[0].NoCarrier = noCarrier.Load() })
		setCarrier := func(has bool, lasts time.Duration) {
			noCarrier.Store(!has)
			r.SetAddresses("ib0", address) // for its event
			time.Sleep(lasts)
		}
		r.run("interval = '1h'\ndevices = ['*', '!mlx5_1/1']")
		r.Flap("ib1") // which is not watched
		setCarrier(false, 5*time.Second)
		setCarrier(true, time.Second)
		r.wantLogged(1, "lasted=5s cause=no_carrier")

		// It ends with the carrier, however late the SA then answers.
		r.tap(lose)
		setCarrier(false, 7*time.Second)
		r.restartSM(gbps40)
		setCarrier(true, time.Minute)
		r.tap(memsa.Exchange.Answer)
		time.Sleep(time.Minute)
		r.wantLogged(1, `lasted=7s cause="the subnet manager had lost the membership"`)
		r.wantLogged(2, "lasted=")
	})
}

func TestNeighbourTableFull(t *testing.T) {
	withIP(t, edr, func(r ipRig) {
		r.addBond()
		r.run("")
		table := host.NeighbourTable{Thresholds: [3]int{128, 512, 1024}}
		for table.Entries = 1000; table.Entries < 1005; table.Entries++ {
			r.SetNeighbours(table)
			time.Sleep(interval)
		}
		r.wantScreen(r.Snapshot(), "WARNING: neighbour_table_full", "net.ipv4.neigh.default.gc_thresh3=")
		r.wantMetric("1", "warning", `code="neighbour_table_full",device=""`)
		r.wantLogged(1, "warning=neighbour_table_full")
		r.wantScreen(r.check("ib0"), "WARNING: neighbour_table_full")

		table.Entries, table.Overflows = 10, 1
		r.SetNeighbours(table)
		time.Sleep(5 * time.Minute)
		r.wantScreen(r.Snapshot(), "WARNING: neighbour_table_full", "has overflowed")
		r.wantScreen(r.check(), "OK") // one pass cannot know when
		time.Sleep(6 * time.Minute)
		r.wantScreen(r.Snapshot(), "OK")
		r.wantLogged(1, "ended=neighbour_table_full")
	})
}

func TestLostAddressStandsUntilItReturnsOrAReload(t *testing.T) {
	const whole, lost = joined + "; " + joined, joined + " address_lost; " + joined
	withIP(t, edr, func(r ipRig) {
		r.SetAddresses("ib0", address)
		r.SetAddresses("ib1", "10.2.0.1/16")
		r.run("")
		r.SetAddresses("ib0")
		r.after(24*time.Hour, lost)
		r.wantScreen(r.Snapshot(), "WARNING: ib0: address_lost", "ib0 had the address "+address)
		if !r.Snapshot().PingMayFail() {
			r.Error("IP counts as working")
		}
		r.SetAddresses("ib0", "10.3.0.1/16")
		r.after(time.Second, whole)
		r.SetAddresses("ib0")
		r.after(time.Second, lost)
		r.reload(atOnce)
		r.after(time.Second, whole)
		r.wantLogged(2, "warning=address_lost")
		r.wantLogged(2, "ended=address_lost")
	})
}

// A tenant has whole hosts, also when only one of the ports is in its partition.
func TestHintsCountThePartitionsOfTheOtherPorts(t *testing.T) {
	const limitedDefault, own, other sa.PKey = 0x7fff, 0x8021, 0x8022
	for _, c := range []struct {
		sibling, wanted sa.PKey
		offered         bool
	}{
		{own, sa.DefaultPKey, false},
		{own, other, false},
		{own.Base(), own, false},
		{own, own, true},
		{0, other, true},
	} {
		withIP(t, edr, func(r ipRig) {
			r.port.SetPKeys(limitedDefault)
			r.second.SetPKeys(limitedDefault, c.sibling)
			_ = r.SetUp(ib1, 0, false) // as on a rail that carries only RDMA
			r.run(fmt.Sprintf("[[group]]\ndevice = 'mlx5_0'\npkey = %s", c.wanted))
			for _, said := range []string{r.logged(), screen.Render(r.check(), time.Now(), false)} {
				offer := fmt.Sprintf("--pkey %s --add", c.wanted)
				if strings.Contains(said, offer) != c.offered || c.sibling != 0 && strings.Contains(said, "--pkey 0xffff --add") {
					r.Errorf("%+v:\n%s", c, said)
				}
			}
		})
	}
}

// heardBy is a host whose first interface has those neighbours.
type heardBy struct {
	agent.Host
	peers mcast.Peers
}

func (h heardBy) Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail {
	detail := h.Host.Inspect(id, wanted)
	detail.Peers = map[int]mcast.Peers{ib0: h.peers}
	return detail
}

func TestLimitedClientIsNoAlarmWhileAServerAnswers(t *testing.T) {
	for peers, want := range map[mcast.Peers]struct{ verdict, unanswered string }{
		{}:                        {"works in 1 of 1 groups\n", ""},
		{Answering: 1, Silent: 3}: {"works in 1 of 1 groups\n", ""},
		{Silent: 3}:               {"doubtful ib0: pkey_limited\n", "1"},
	} {
		withRig(t, func(r *rig) {
			r.port.SetPKeys(0x7fff)
			r.daemon = start(r.T, parse(r, atOnce), agent.Options{Host: heardBy{r.host, peers}})
			time.Sleep(time.Second)
			if got := screen.Verdict(r.Snapshot()); got != want.verdict {
				r.Errorf("%+v: got %q, want %q", peers, got, want.verdict)
			}
			r.wantMetric(want.unanswered, "limited_unanswered")
		})
	}
}

// NVIDIA's subnet manager makes its default group at 2.5 Gb/s.
func TestEnforceHoldsNothingUntilAMinimumIsWritten(t *testing.T) {
	withRig(t, func(r *rig) {
		r.restartSM(2)
		r.run("enforce = true")
		r.after(time.Hour, joined)
		ipRig{rig: r}.wantScreen(r.Check(r.Context()), "OK", "enforce holds nothing, because no min_group_rate is written")
		r.reload("enforce = true\nmin_group_rate = 10")
		r.after(time.Hour, "refuse group_below_minimum out held")
		r.tap(lose)
		r.reload("enforce = true")
		r.after(time.Minute, "wait sa_timeout")
	})
}
