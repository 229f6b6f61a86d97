package mcast

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const (
	gbps10  rate.Rate = 3
	gbps25  rate.Rate = 15
	gbps30  rate.Rate = 4
	gbps40  rate.Rate = 7
	gbps100 rate.Rate = 16
)

// healthy is a 40 Gb/s port in a group of its rate, under a minimum of 10 Gb/s.
func healthy() *situation {
	return &situation{
		Facts{
			Port: Port{
				PortID: PortID{"mlx5_0", 1}, LinkLayer: InfiniBand, State: Active, GID: sa.NewGID(0xfe80<<48, 0xa1b2c3),
				LID: 9, SMLID: 1, Gbps: 40, Link: rate.Link{Width: 4, Speed: rate.QDR},
			},
			PKey: 0x8001, MGID: BroadcastMGID(0x8001), PKeys: []sa.PKey{0x7fff, 0x8001, 0},
			Interface: Interface{Name: "ib0.8001", Up: true},
			Answer:    Answer{Group: &sa.Member{Rate: gbps40, MTU: 4, QKey: 0x0b1b}, Member: true},
		},
		DefaultPolicy(),
	}
}

func absent(s *situation)  { s.Answer = Answer{Absent: true} }
func out(s *situation)     { s.Answer.Member = false }
func bypass(s *situation)  { s.Bypass = true }
func oneLane(s *situation) { s.Port.Gbps, s.Port.Link.Width = 10, 1 }

func minimum(r rate.Rate) func(*situation) { return func(s *situation) { s.MinRate = r } }
func group(r rate.Rate) func(*situation)   { return func(s *situation) { s.Answer.Group.Rate = r } }
func failure(err error) func(*situation)   { return func(s *situation) { s.Answer = Answer{Err: err} } }

func link(width int, speed rate.Speed) func(*situation) {
	return func(s *situation) {
		s.Port.Link = rate.Link{Width: width, Speed: speed}
		s.Port.Gbps = s.Port.Link.Rate().Gbps()
	}
}

type changes = []func(*situation)

func after(all changes) *situation { return healthy().with(all) }

// outline is a decision without its prose: "refuse port_too_slow out".
func outline(d Decision) string {
	words := []string{string(d.Action), string(d.Reason), "?"}
	if d.Member != nil {
		words[2] = map[bool]string{true: "in", false: "out"}[*d.Member]
	}
	for _, w := range d.Warnings {
		words = append(words, w.Code)
	}
	return strings.Join(words, " ")
}

// rows are the decision table, each as a change to a healthy port.
var rows = []struct {
	want, says string
	changes    changes
}{
	{"skip not_infiniband ?", "is Ethernet", changes{func(s *situation) { s.Port.LinkLayer = "Ethernet" }}},
	{"skip management_only ?", "one plane", changes{func(s *situation) { s.Port.ManagementOnly = true }}},
	{"skip no_interface ?", "no IPoIB interface", changes{func(s *situation) { s.PKey = 0 }}},
	{"skip interface_down ?", "`ip link set ib0.8001 up`", changes{func(s *situation) { s.Interface.Up = false }}},
	{"wait unreadable ?", "cannot read state", changes{func(s *situation) { s.Port.Unreadable = "cannot read state" }}},
	{"wait no_guid out", "port_guid", changes{func(s *situation) { s.Port.GID = sa.NewGID(0xfe80<<48, 0) }}},
	{"wait link_down out", "Down (Polling)", changes{func(s *situation) { s.Port.State, s.Port.PhysState = Down, "Polling" }}},
	{"wait no_sm out", "state Init", changes{func(s *situation) { s.Port.State = min(s.Port.State, Init) }}},
	{"wait pkey_missing out", "only 0x7fff. make port 0x0000000000a1b2c3 a full member of partition 0x8001",
		changes{func(s *situation) { s.PKeys = s.PKeys[:1] }}},
	{"wait no_umad ?", "no device. load it",
		changes{failure(fmt.Errorf("%w: %w", sa.ErrTransport, &Problem{Message: "no device", Hint: "load it"}))}},
	{"wait sa_timeout ?", "LID 1 did not answer", changes{failure(sa.ErrTimeout)}},
	{"wait sa_error ?", "busy (status 0x0001)", changes{failure(sa.StatusBusy)}},
	{"wait pending ?", "about to be asked", changes{failure(nil)}},
	{"wait group_absent out", "create = false", changes{absent, func(s *situation) { s.Create = false }}},
	{"refuse port_below_minimum out", "40 Gb/s (4X QDR), below min_group_rate of 100 Gb/s", changes{absent, minimum(gbps100)}},
	{"refuse port_too_slow out link_degraded", "10 Gb/s (1X QDR), below the group's 40 Gb/s, so the SA does not let it join. the link came up as 1X",
		changes{out, oneLane}},
	{"refuse group_below_minimum in", "40 Gb/s, below min_group_rate of 100 Gb/s", changes{minimum(gbps100)}},
	{"refuse mtu_too_small out", "1024 bytes, below the group's 2048", changes{out, func(s *situation) { s.Answer.PortMTU = 3 }}},
}

func TestDecide(t *testing.T) {
	cases := slices.Clone(rows)
	add := func(want, says string, c ...func(*situation)) {
		row := rows[0]
		row.want, row.says, row.changes = want, says, c
		cases = append(cases, row)
	}
	add("join ok in", "is in the group (40 Gb/s, 2048 bytes)")
	add("join ok out", "would join", out)
	add("create ok out", "would, at 10 Gb/s", absent)
	add("create ok in", "to make it permanent", func(s *situation) { s.Answer.Created = true })
	add("join sa_rejected out", "invalid request (status 0x0200)", out, func(s *situation) { s.Answer.Rejected = sa.StatusInvalid })
	add("refuse mtu_too_small out", "`mtu = 1024`", absent, func(s *situation) { s.Answer.PortMTU = 3 })
	add("wait no_sm out", "state Armed", func(s *situation) { s.Port.State = Armed })
	add("wait no_sm out", "`opensm -g 0x0000000000a1b2c3`", func(s *situation) { s.Port.State = Init })
	add("wait link_down out", "virt_enabled", func(s *situation) { s.Port.State, s.Port.Virtual = Down, true })
	add("wait pkey_missing out", "opafm.xml", func(s *situation) { s.PKeys, s.Port.OmniPath = nil, true })
	add("wait pkey_missing out", "slot 0", func(s *situation) { s.PKey, s.PKeys = 0x8000, []sa.PKey{0x8000, 0} })
	add("wait unreadable ?", "no table", func(s *situation) { s.PKeys, s.PKeysUnreadable = nil, "no table" })
	add("wait unreadable ?", "no rate", func(s *situation) { s.Port.RateUnreadable = "no rate" })
	add("refuse group_below_minimum out", "is held down", out, minimum(gbps100), func(s *situation) { s.Interface.Up, s.Interface.Held = false, true })

	// The SM's order, not the nominal one.
	add("refuse port_too_slow out", "below the group's 25", out, group(gbps25), func(s *situation) { s.Port.Gbps = 30 })
	add("join ok out", "would join", out, group(gbps30), func(s *situation) { s.Port.Gbps = 25 })

	add("join bypassed out link_degraded", "would join", bypass, out, oneLane, minimum(gbps100))
	add("join bypassed in", "an unknown rate", bypass, func(s *situation) { s.Port.Gbps, s.Port.RateUnreadable = 0, "no rate" })
	add("create bypassed out rate_chosen_by_sa", "of the SA's choice", bypass, absent, minimum(gbps100))
	add("refuse mtu_too_small out", "1024", bypass, out, func(s *situation) { s.Answer.PortMTU = 3 })

	add("join ok in slow_group", "", minimum(gbps100), func(s *situation) { s.JoinSlowGroup = true })
	add("join ok in pkey_limited", "", func(s *situation) { s.PKeys = []sa.PKey{0x0001} })
	add("join ok out unknown_rate", "unknown rate code 40", out, group(40))
	add("join ok out unknown_rate", "3200 Gb/s", out, func(s *situation) { s.Port.Gbps = 3200 })
	add("join ok in no_carrier", "", func(s *situation) { s.Interface.NoCarrier = true })
	add("join ok in", "", func(s *situation) { s.Interface.NoCarrier, s.KernelMayRetry = true, true })
	add("join ok in invalid_min_group_rate", "", func(s *situation) { s.InvalidMin = "7 is no rate" })

	add("join ok in group_differs", "", func(s *situation) { s.MTU = 5 })
	add("join ok in", "", func(s *situation) { s.Answer.Group.MTU = 5 }) // the file sets none
	add("join ok in group_differs", "", func(s *situation) { s.Answer.Group.MTU, s.Written.MTU = 5, true })
	add("join ok in", "", func(s *situation) { s.PKeys, s.Ignored = []sa.PKey{0x0001}, WarningSet(0).With(PKeyLimited) })
	add("join ok in", "", func(s *situation) {
		s.Noticed, s.Ignored = []finding.Finding{PCIeDegraded.Warning("slow", "")}, WarningSet(0).With(PCIeDegraded)
	})

	// A minimum that is not written judges no group that exists.
	const slowest rate.Rate = 2
	add("join ok in", "(2.5 Gb/s", group(slowest))
	add("join ok out", "would join", group(slowest), out, func(s *situation) { s.Enforce = true })
	add("join ok in", "", group(slowest), func(s *situation) { s.JoinSlowGroup = true })
	add("refuse group_below_minimum in", "", group(slowest), func(s *situation) { s.Written.MinRate = true })
	add("refuse group_below_minimum in invalid_min_group_rate", "", group(slowest), func(s *situation) { s.InvalidMin = "7" })

	limitedWith := func(peers Peers) func(*situation) {
		return func(s *situation) { s.PKeys, s.Peers = []sa.PKey{0x0001}, &peers }
	}
	add("join ok in", "", limitedWith(Peers{}))
	add("join ok in", "", limitedWith(Peers{Answering: 1, Silent: 9}))
	add("join ok in pkey_limited", "", limitedWith(Peers{Silent: 1}))
	add("join ok in", "", func(s *situation) { s.Peers = &Peers{Silent: 1} })

	// Links. From HDR on, two lanes are a splitter cable.
	add("join ok in link_degraded", "", group(gbps10), link(1, rate.EDR))
	add("join ok in link_degraded", "", link(2, rate.EDR))
	add("join ok in", "", link(2, rate.HDR))
	add("join ok in link_degraded", "", link(2, rate.HDR), func(s *situation) { s.Past.FastestLink = rate.Link{Width: 4, Speed: rate.HDR} })
	add("skip no_interface ? link_degraded", "", oneLane, func(s *situation) { s.PKey = 0 })
	add("skip management_only ?", "", link(1, rate.XDR), func(s *situation) { s.Port.ManagementOnly = true })
	add("wait link_down out", "the cable is fine", func(s *situation) { s.Port.State, s.Port.PhysState = Down, "LinkUp" })
	add("wait link_down out", `"!mlx5_0/1"`, func(s *situation) { s.Port.State = Down })
	add("create sa_rejected out", "no multicast LID left", absent, func(s *situation) { s.Answer.Rejected = sa.StatusNoResources })

	// A rate that the driver may have wrong blames no cable, and leaves the SA to judge.
	doubt := func(s *situation) { s.Port.RateDoubt = "hfi1 hides lanes" }
	add("join ok out", "10 Gb/s or more", out, oneLane, doubt)
	add("create ok out", "would, at 100 Gb/s", absent, minimum(gbps100), oneLane, doubt)
	add("join sa_rejected out", "but hfi1 hides lanes", out, oneLane, doubt, func(s *situation) { s.Answer.Rejected = sa.StatusInvalid })
	add("join ok in", "10 Gb/s or more", link(4, rate.SDR))
	add("refuse port_too_slow out", "iblinkinfo", out, link(4, rate.SDR))

	for _, c := range cases {
		s := after(c.changes)
		d := Decide(s.Facts, s.Policy)
		if prose := d.Message + ". " + d.Hint; outline(d) != c.want || !strings.Contains(prose, c.says) {
			t.Errorf("got %s: %s\nwant %s: ...%s...", outline(d), prose, c.want, c.says)
		}
		if _, sends := NextRequest(s.Facts, s.Policy); sends != (d.Out() && (d.Action == Join || d.Action == Create)) {
			t.Errorf("%s: sends a Set: %t", c.want, sends)
		}
	}
}

func TestFirstRowWins(t *testing.T) {
	const local = 9 // the rows that the host alone settles
	for i, first := range rows[:local] {
		for _, later := range rows[i+1:] {
			s := after(slices.Concat(later.changes, first.changes))
			want := strings.Fields(first.want)[1]
			if want == "no_interface" && s.Port.Unreadable != "" {
				want = "unreadable" // with no GUID to match, it may have an interface after all
			}
			if d := Decide(s.Facts, s.Policy); string(d.Reason) != want || NeedsSA(s.Facts, s.Policy) {
				t.Errorf("%s with %s gives %s", first.want, later.want, outline(d))
			}
		}
	}
}

func TestRequests(t *testing.T) {
	const exact, creates = sa.MaskRateSelector | sa.MaskRate, sa.Mask(0x130c7)
	for name, c := range map[string]struct {
		changes changes
		rate    rate.Rate
		creates bool
	}{
		"join":            {changes{out}, gbps40, false},
		"bypassed join":   {changes{out, bypass}, gbps40, false},
		"create":          {changes{absent, minimum(gbps25)}, gbps25, true},
		"bypassed create": {changes{absent, bypass}, 0, true},
	} {
		s := after(c.changes)
		r, _ := NextRequest(s.Facts, s.Policy)
		hasRate := r.Mask&exact == exact && r.Record.RateSelector == sa.Exactly
		if r.Record.Rate != c.rate || hasRate != (c.rate != 0) || (r.Mask&creates == creates) != c.creates ||
			r.Record.MGID.String() != "ff12:401b:8001::ffff:ffff" || r.Record.PortGID != s.Port.GID {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}

func TestPortsSortAsPeopleCount(t *testing.T) {
	want := []PortID{{"mlx5_2", 1}, {"mlx5_2", 2}, {"mlx5_10", 1}}
	if got := slices.SortedFunc(slices.Values([]PortID{want[2], want[1], want[0]}), PortID.Compare); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
