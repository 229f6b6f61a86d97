package linux

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/host/verdict"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// outline gives every finding without its prose: "ib0 CRITICAL down_with_address".
func (m *machine) outline() string {
	var all []string
	for name, v := range verdict.Interfaces(m.scan()) {
		for _, f := range v.Findings {
			all = append(all, name+" "+f.Severity.String()+" "+f.Code)
		}
	}
	slices.Sort(all)
	return strings.Join(all, "; ")
}

func (m *machine) takeDown(link string) { m.set(link, "flags", flagsDown) }

// timeOut counts time-outs on the second of two send queues.
func (m *machine) timeOut(link string, stalled int) {
	m.set(link, "queues/tx-0/tx_timeout", "0")
	m.set(link, "queues/tx-1/tx_timeout", "18")
	m.stalled = stalled
}

func (m *machine) bondOfPorts() {
	m.Bond("bond0", "active-backup", "ib0", "ib1")
	m.address("bond0", someAddress)
}

func (m *machine) shareSubnet(arpIgnore string) {
	m.address("ib0", someAddress)
	m.address("ib1", "192.0.2.11/24")
	for _, scope := range []string{"all", "ib0", "ib1"} {
		m.Write("proc/sys/net/ipv4/conf/"+scope+"/arp_ignore", arpIgnore)
	}
}

func TestAddressThatDoesNotWork(t *testing.T) {
	child := func(m *machine) { m.ports[0].NetlinkChild("ib0.8011", 0x8011) }
	for name, c := range map[string]struct {
		change func(*machine)
		want   string
	}{
		"down with an address": {func(m *machine) { m.address("ib0", someAddress); m.takeDown("ib0") }, "ib0 CRITICAL down_with_address"},
		"down without one":     {func(m *machine) { m.takeDown("ib0") }, ""},
		"a link-local one":     {func(m *machine) { m.address("ib0", "169.254.3.4/16"); m.takeDown("ib0") }, ""},
		"it works elsewhere": {func(m *machine) {
			m.address("ib0", someAddress)
			m.address("ib1", someAddress)
			m.takeDown("ib0")
		}, ""},
		"a bond is down": {func(m *machine) { m.bondOfPorts(); m.takeDown("bond0") },
			"ib0 CRITICAL down_with_address; ib1 CRITICAL down_with_address"},
		"its reserve is down":       {func(m *machine) { m.bondOfPorts(); m.takeDown("ib1") }, ""},
		"the member in use is down": {func(m *machine) { m.bondOfPorts(); m.takeDown("ib0") }, "ib0 CRITICAL down_with_address"},
		"a bond gives up its sound members": {func(m *machine) { m.bondOfPorts(); m.loseCarrier("bond0") },
			"ib0 CRITICAL no_carrier; ib1 CRITICAL no_carrier"},

		"a stuck queue":             {func(m *machine) { m.timeOut("ib0", 5) }, "ib0 CRITICAL send_queue_stuck"},
		"an old count":              {func(m *machine) { m.timeOut("ib0", 0) }, "ib0 OK old_send_timeouts"},
		"a count in a copy":         {func(m *machine) { m.timeOut("ib0", 5); m.linux.live = false }, "ib0 OK old_send_timeouts"},
		"a backlog with no count":   {func(m *machine) { m.stalled = 5 }, ""},
		"a stuck reserve":           {func(m *machine) { m.bondOfPorts(); m.timeOut("ib1", 5) }, "ib1 WARNING send_queue_stuck"},
		"a stuck member in use":     {func(m *machine) { m.bondOfPorts(); m.timeOut("ib0", 5) }, "ib0 CRITICAL send_queue_stuck"},
		"the parent is down":        {func(m *machine) { child(m); m.takeDown("ib0") }, "ib0.8011 WARNING parent_down"},
		"so is the child":           {func(m *machine) { child(m); m.takeDown("ib0"); m.takeDown("ib0.8011") }, ""},
		"another driver needs none": {func(m *machine) { child(m); m.takeDown("ib0"); m.card.Driver("mlx4_core") }, ""},

		"two ports answer ARP for each other": {func(m *machine) { m.shareSubnet("0") }, "ib0 OK arp_flux; ib1 OK arp_flux"},
		"each answers for itself":             {func(m *machine) { m.shareSubnet("1") }, ""},
	} {
		m := newMachine(t)
		c.change(m)
		if got := m.outline(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAddressThatMovesIsNotLost(t *testing.T) {
	const otherSubnet = "198.51.100.1/24"
	for name, c := range map[string]struct {
		then func(*machine)
		lost bool
	}{
		"it is gone":               {func(*machine) {}, true},
		"a link-local one is left": {func(m *machine) { m.address("ib0", "169.254.3.4/16") }, true},
		"another subnet is left":   {func(m *machine) { m.address("ib1", otherSubnet) }, true},
		"another one comes":        {func(m *machine) { m.address("ib0", otherSubnet) }, false},
		"to another interface":     {func(m *machine) { m.address("ib1", "192.0.2.9/24") }, false},
		"to a bond":                {(*machine).bondOfPorts, false},
		"to a bond of children":    {func(m *machine) { m.bondOfChildren(); m.address("bond0", someAddress) }, false},
		"to a child":               {func(m *machine) { m.ports[0].NetlinkChild("ib0.8001", 0x8001); m.address("ib0.8001", someAddress) }, false},
		"the interface leaves":     {func(m *machine) { m.Remove("sys/class/net/ib0") }, false},
		"addresses cannot be read": {func(m *machine) { m.linux.live = false }, false},
	} {
		m := newMachine(t)
		var history verdict.History
		lost := func() int { return len(history.See(m.scan(), time.Now()).AddressLost) }
		m.address("ib0", someAddress)
		before := lost()
		m.addresses = nil
		between := lost() // an address seldom moves in one step
		c.then(m)
		if after := lost(); before != 0 || between != 1 || (after == 1) != c.lost || after > 1 {
			t.Errorf("%s: %d, %d and then %d interfaces have lost an address", name, before, between, after)
		}
	}
}

func TestAddressOfABondIsLostOnEachMember(t *testing.T) {
	m := newMachine(t)
	m.bondOfPorts()
	var history verdict.History
	history.See(m.scan(), time.Now())
	m.addresses = nil
	lost := history.See(m.scan(), time.Now()).AddressLost
	for _, member := range []string{"ib0", "ib1"} {
		wantWarning(t, member, lost[member], "bond0 had the address "+someAddress)
	}
}

func TestTuningOfMLX5IsNotFlapping(t *testing.T) {
	m := newMachine(t)
	var history verdict.History
	losses := 0
	loseCarrierOnce := func(portState string) {
		losses++
		m.set("ib0", "carrier_down_count", strconv.Itoa(losses))
		m.loseCarrier("ib0")
		history.See(m.scan(), time.Now()) // the driver may tell of the carrier before the port has changed
		m.ports[0].Set("state", portState)
		history.See(m.scan(), time.Now())
		history.See(m.scan(), time.Now())
		m.ports[0].Set("state", "4: ACTIVE")
		m.set("ib0", "carrier", "1")
	}
	want := func(step, phrase string) {
		t.Helper()
		wantWarning(t, step, history.See(m.scan(), time.Now()).Flapping["ib0"], phrase)
	}
	want("at the start", "")
	for range 4 {
		loseCarrierOnce("4: ACTIVE")
		want("tuned", "")
	}
	for _, phrase := range []string{"", "", "plug the cable in again"} {
		loseCarrierOnce("1: DOWN")
		want("the link has dropped", phrase)
	}
}

func TestNeighboursAreReadOnlyForALimitedMember(t *testing.T) {
	m := newMachine(t)
	m.peers = map[int]mcast.Peers{}
	m.scan()
	for key, wantRead := range map[sa.PKey]bool{0xffff: false, 0x7fff: true} {
		m.ports[0].PKeys(key)
		if got := m.linux.Inspect(first, []sa.PKey{0xffff}).Peers; (got != nil) != wantRead {
			t.Errorf("with %s: got %v", key, got)
		}
	}
}
