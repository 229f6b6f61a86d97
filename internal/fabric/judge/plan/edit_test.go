package plan

import (
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/sa"
)

func changing(change partitions.Change) Options {
	change.PKey = 0x8001
	return Options{Change: change}
}

func adding(host int, membership partitions.Membership) Options {
	opts := changing(partitions.Change{})
	opts.Add = []expectfile.Member{member(hostGUID(host), membership)}
	return opts
}

func member(guid uint64, membership partitions.Membership) expectfile.Member {
	return expectfile.Member{Selector: expectfile.Selector{GUID: sa.GUID(guid)}, Membership: membership}
}

// refusalsOf returns the codes of a plan's refusals.
func refusalsOf(p *Plan) string {
	var codes []string
	for _, refusal := range p.edit.refusals {
		codes = append(codes, refusal.Code)
	}
	return strings.Join(slices.Compact(codes), " ")
}

// Host 0 runs at 10 Gb/s, and the others at 100.
var oneSlowHost = star("4xSDR", "4xEDR", "4xEDR")

func TestNoDiffLocksAPortOut(t *testing.T) {
	for name, tt := range map[string]struct {
		conf    string
		opts    Options
		refused bool
	}{
		"a higher rate":           {"a=1,ipoib:ALL;", changing(partitions.Change{Rate: gbps(100)}), true},
		"not low enough":          {"a=1,ipoib,rate=16:ALL;", changing(partitions.Change{Rate: gbps(40)}), true},
		"the rule's own rate":     {"a=1,rate=16:ALL;", changing(partitions.Change{IPoIB: true}), true},
		"a slow new member":       {"a=1,ipoib,rate=16:SELF;", adding(0, partitions.Full), true},
		"a fast new member":       {"a=1,ipoib,rate=16:0xe09d730300000001;", adding(1, partitions.Full), false},
		"it was out before":       {"a=1,ipoib,rate=16:ALL;", adding(0, partitions.Full), false},
		"in another partition":    {"a=1,ipoib:0xe09d730300000003;b=2,ipoib,rate=16:ALL;", atRate(10), false},
		"a partition of the fast": {"a=1,ipoib:0xe09d730300000003;b=2:ALL;", atRate(100), false},
	} {
		var remarks strings.Builder
		p := mustPlan(t, oneSlowHost, tt.conf, tt.opts)
		diff, err := p.Diff(&remarks)
		named := strings.Contains(remarks.String(), "node0, port 1")
		if err != nil || (refusalsOf(p) == codeLocksOut) != tt.refused || (diff == "") != tt.refused || named != tt.refused {
			t.Errorf("%s: got %v and:\n%s%s", name, err, diff, &remarks)
		}
	}
}

func TestChangeIsExplained(t *testing.T) {
	for _, tt := range []struct {
		conf string
		opts Options
		want string
	}{
		{"a=1,ipoib,rate=17:ALL;", atRate(10), "Warning: this lowers the rate of a from 200 Gb/s to 10 Gb/s, which slows multicast"},
		{"a=1,rate=16:ALL;", changing(partitions.Change{IPoIB: true, Rate: gbps(10)}), "this lowers the rate of a from 100 Gb/s"},
		{"a=1,ipoib:ALL;", changing(partitions.Change{MTU: 3}), "Warning: this lowers the MTU of a from 2048 bytes to 1024 bytes"},
		{"a=1,ipoib:ALL;", changing(partitions.Change{QKey: 0x1234}), "the Q_Key goes from 0x0b1b to 0x1234."},
		{"a=1,ipoib:ALL;", changing(partitions.Change{QKey: 0x1234}), "Warning: the mlx5"},
		{"a=1,ipoib:ALL;", changing(partitions.Change{SL: new(uint8(1))}), "only if QoS is on"},
		{"a=1,ipoib:ALL;", changing(partitions.Change{SL: new(uint8(1))}), "Then restart the SM"},
		{"a=1:ALL;", changing(partitions.Change{IPoIB: true}), "Then send OpenSM SIGHUP. If a host has already created the group"},
		{"a=1,ipoib:ALL;", changing(partitions.Change{IPoIB: true}), "Nothing to change"},
		{"a=1,ipoib:ALL=full;", adding(1, partitions.Limited), "Warning: this lowers node1 to limited membership of a"},
		{"a=1,ipoib:0xe09d730300000003,SELF;", adding(1, partitions.Full), "SELF decides its membership: give --sm-port"},
		{"a=1,ipoib,indx0:0x1;", adding(1, partitions.Full), "the rule on line 1 has indx0"},
		{"a=1,ipoib:ALL;", adding(9, partitions.Full), "0xe09d730300000013 is no port of the topology"},
		{"st=0x10:ALL;", adding(1, partitions.Full), "no rule for P_Key 0x8001; its partitions are 0xffff (Default), 0x8010 (st)"},
		{"a=1,ipoib,rate=16:ALL;", atRate(40), "lower the rate from 100 Gb/s to 10 Gb/s, which slows"},
		{"a=1,mtu=4096:ALL;", Options{}, "partitions.conf:1: mtu=4096 is not an MTU code"},
		{"a=1,ipoib:ALL;", adding(1, partitions.Full), "a (P_Key 0x8001): raises node1 to full"},
		{"a=1,ipoib:ALL;", adding(1, partitions.Full), "A saved edit goes live without SIGHUP"},
		{"a=1,ipoib:ALL\n;", atRate(10), "none locked out at 10 Gb/s"},
		{"a=1,ipoib:ALL\n;", atRate(10), "No edit: partitions.conf:2: OpenSM often discards"},
	} {
		wantText(t, mustPlan(t, oneSlowHost, tt.conf, tt.opts), tt.want)
	}
}

func TestEditInJSON(t *testing.T) {
	const conf = "a=1,ipoib,rate=7:ALL;"
	r := decode(t, mustPlan(t, oneSlowHost, conf, changing(partitions.Change{Rate: gbps(10)})))
	if e, part := r.Edit, r.Partitions[0]; e.Apply != "restart" || len(e.Warnings) != 1 || len(e.Changes) != 1 ||
		len(r.Partitions) != 1 || part.ConfiguredRate != 40 || part.Rate != 10 {
		t.Errorf("got %+v and %+v", e, r.Partitions)
	}
	if e := decode(t, mustPlan(t, oneSlowHost, conf, atRate(100))).Edit; e.Refused == "" || e.Apply != "" {
		t.Errorf("got %+v", e)
	}
}
