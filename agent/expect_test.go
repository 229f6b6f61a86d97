package agent_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/sa"
)

const ib1 = 2 // its index

func TestExpectations(t *testing.T) {
	const both = "interface = 'IB*'\ncount = 2\n"
	for name, c := range map[string]struct {
		expect string
		fault  func(*rig)
		want   finding.Severity
		says   string
	}{
		"all is as expected":  {expect: both + "pkey = 0x7fff\nmin_port_rate = 'EDR'\nmin_mtu = 2044\nmode = 'datagram'"},
		"one of two suffices": {expect: "", fault: func(r *rig) { _ = r.host.SetUp(ib1, 0, false) }},
		"never made": {expect: "pkey = 1", want: finding.Critical,
			says: "expected 1 IPoIB interface on P_Key 0x8001 (up, in the group), but found 0. make the missing interface"},
		"down": {both, func(r *rig) { _ = r.host.SetUp(ib1, 0, false) }, finding.Critical, "but found 1: ib1 is administratively down"},
		"out":  {both, func(r *rig) { r.port.Train(noCable) }, finding.Critical, "ib0 is not in its group (link_down)"},
		"slow": {both + "min_port_rate = 100", func(r *rig) { r.port.Train(qdr) }, finding.Critical,
			"port rate at least 100 Gb/s), but found 1: the port of ib0 runs at 40 Gb/s"},
		"MTU":  {expect: "interface = 'ib0'\nmin_mtu = 4092", want: finding.Critical, says: "MTU at least 4092), but found 0: ib0 has an MTU of 2044. in datagram mode"},
		"mode": {both + "mode = 'datagram'", func(r *rig) { r.host.SetInterface(ib1, 65520, "connected") }, finding.Critical, "ib1 is in connected mode"},

		"a silent SA drains nobody":     {both, func(r *rig) { r.tap(lose) }, finding.Unknown, "whether ib0 is in its group is not known (sa_timeout)"},
		"but hides no fault":            {both + "min_mtu = 4092", func(r *rig) { r.tap(lose) }, finding.Critical, "ib0 has an MTU of 2044"},
		"nor does a failed read drain":  {both, func(r *rig) { r.on(memsa.ReadInterfaces, func() error { return errIO }) }, finding.Unknown, "ib0 cannot be read"},
		"nor a mode that is not stated": {both + "mode = 'datagram'", func(r *rig) { r.host.SetInterface(ib1, 2044, "") }, finding.Unknown, "mode of ib1 is not known"},
	} {
		withRig(t, func(r *rig) {
			r.host.AddPort(edr).AddInterface("ib1", sa.DefaultPKey)
			if c.fault != nil {
				c.fault(r)
			}
			r.run(atOnce + "[[expect]]\n" + c.expect)
			time.Sleep(10 * time.Second)
			s, said := r.Snapshot(), ""
			for _, f := range append(s.Unmet, s.Unjudged...) {
				said += f.Message + ". " + f.Hint
			}
			if s.Severity() != c.want || !strings.Contains(said, c.says) || len(s.Unmet) > 0 != (c.want == finding.Critical) {
				r.Errorf("%s: %s\n%s", name, s.Summary(), said)
			}
			r.wantMetric(map[finding.Severity]string{finding.OK: "1", finding.Critical: "0"}[c.want], "expectation_met")
		})
	}
}

func TestExpectationFollowsTheHostAndReloads(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(onlyEvents)
		r.after(0, joined)
		r.reload(onlyEvents + "[[expect]]\nmin_mtu = 2044")
		r.after(0, joined)
		r.wantMetric("1", "expectation_met", `expect="count=1 min_mtu=2044"`)
		r.host.SetInterface(ib0, 1500, "datagram")
		r.after(time.Minute, joined)
		r.wantLogged(1, "ib0 has an MTU of 1500")
		r.host.SetInterface(ib0, 2044, "datagram")
		r.after(0, joined)
		r.wantLogged(1, "met again")
	})
}

func TestWaysToSayThatItIsMeant(t *testing.T) {
	for name, c := range map[string]struct {
		host          func(*rig)
		before, after string // the summary without the setting, and with it
		config, meant string
	}{
		"a limited member": {host: func(r *rig) { r.port.SetPKeys(0x7fff) },
			before: "WARNING: ib0: pkey_limited", meant: "ignore_warnings = ['pkey_limited']"},
		"in one partition": {host: func(r *rig) { r.port.SetPKeys(0x7fff) },
			before: "WARNING: ib0: pkey_limited", meant: "[[group]]\npkey = 0x7fff\nignore_warnings = ['pkey_limited']"},
		"only RDMA": {host: func(r *rig) { _ = r.host.SetUp(ib0, 0, false) },
			before: "WARNING: ib0: no_ipoib", meant: "ignore_warnings = ['no_ipoib']", after: "OK: no IPoIB group to watch"},
		"a port with no cable": {host: func(r *rig) { r.host.AddPort(noCable).AddInterface("ib1", sa.DefaultPKey) },
			before: "CRITICAL: ib1: link_down, P_Key 0xffff; in 1 of 2 groups", meant: "devices = ['*', '!mlx5_1/1']"},
		"other hosts' partition": {config: "[[group]]\npkey = 1\n",
			before: "CRITICAL: mlx5_0/1: pkey_missing, P_Key 0x8001; in 1 of 2 groups", meant: "optional = true"},
		"other hosts' adapter": {config: "[[group]]\npkey = 1\ndevice = 'ib0'\n",
			before: "WARNING: unmatched_group", meant: "optional = true"},
	} {
		withRig(t, func(r *rig) {
			if c.host != nil {
				c.host(r)
			}
			r.run(onlyEvents + c.config)
			time.Sleep(time.Second)
			before := r.Snapshot().Summary()
			r.reload(onlyEvents + c.config + c.meant)
			time.Sleep(time.Second)
			if after := r.Snapshot().Summary(); before != c.before || after != cmp.Or(c.after, "OK: in 1 of 1 groups") {
				r.Errorf("%s: %q, then %q", name, before, after)
			}
			r.wantMetric("", "warning")
		})
	}
}

func TestPolicyIDChangesOnlyWithWhatDecides(t *testing.T) {
	withRig(t, func(r *rig) {
		id := func(source string) string {
			return agent.New(parse(r, source), r.options()).Check(r.Context()).Groups[0].PolicyID
		}
		if plain := id(""); plain != id("ignore_warnings = ['flapping']") || plain == id("create = false") {
			r.Error("policy_id does not follow the policy")
		}
	})
}

func TestOptionalGroupIsStillAPolicy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addPartitions(1)
		r.run(onlyEvents + "[[group]]\npkey = 1\noptional = true\ncreate = false")
		r.after(0, joined+"; wait group_absent out")
	})
}

func TestLinkThatGotSlowerIsDegradedUntilAReload(t *testing.T) {
	withRig(t, func(r *rig) {
		r.run(onlyEvents)
		r.after(0, joined)
		r.port.Train(qdr)
		r.after(24*time.Hour, joined+" link_degraded")
		r.wantLogged(1, "runs at 40 Gb/s (4X QDR), but it ran as 4X EDR before")
		r.reload(onlyEvents)
		r.after(0, joined)
	})
}

func TestUnknownGroupsAreNotCountedAsOut(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addPartitions(1)
		r.tap(lose)
		r.run(onlyEvents)
		time.Sleep(time.Minute)
		if got := r.Snapshot().Summary(); got != "UNKNOWN: ib0: sa_timeout; 2 groups not known" {
			r.Error(got)
		}
	})
}

func TestCheckOfNamedInterfacesMissesNothingAboutThem(t *testing.T) {
	for _, c := range []struct {
		config, names string
		want          finding.Severity
	}{
		{"", "ib0", finding.OK},
		{"", "ib0.b", finding.Warning},
		{"", "ib0 ib0.b", finding.Warning},
		{"[[expect]]\ninterface = 'ib0'\npkey = 0x8001", "ib0", finding.Critical},
		{"[[expect]]\npkey = 0xffff\nmin_mtu = 4092", "ib0", finding.Critical},
		{"[[expect]]\npkey = 0x8001", "ib0", finding.OK},
		{"[[expect]]\ninterface = 'ib*'\npkey = 0x8001", "ib0", finding.OK},
		{"[[expect]]\ninterface = 'ib1'", "ib0", finding.OK},
	} {
		withRig(t, func(r *rig) {
			_ = r.host.SetUp(r.port.AddInterface("ib0.b", sa.DefaultPKey), r.port.GUID(), false)
			a := agent.New(parse(r, c.config), r.options())
			a.RunOnce(r.Context())
			if s, err := a.CheckInterfaces(r.Context(), strings.Fields(c.names)...); err != nil || s.Severity() != c.want {
				r.Errorf("check %s, with %q: %v, %s", c.names, c.config, err, s.Summary())
			}
		})
	}
}

func TestInterfaceOfAnUnwatchedPortIsNoIPoIB(t *testing.T) {
	withRig(t, func(r *rig) {
		r.host.AddPort(noCable).AddInterface("ib1", sa.DefaultPKey)
		_ = r.host.SetUp(ib0, r.port.GUID(), false)
		r.run(onlyEvents + "devices = ['*', '!mlx5_1/1']")
		r.after(0, "skip interface_down no_ipoib")
	})
}
