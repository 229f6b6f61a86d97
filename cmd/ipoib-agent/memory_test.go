package main

import (
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// These tests give the built binary a state file, on a real OpenSM.

const groupAt100 = "Default=0x7fff,ipoib,rate=16 : ALL=full;"

var twoGenerations = []lab.Host{{Name: "edr", Link: "4xEDR"}, {Name: "qdr", Link: "4xQDR"}}

// remember runs a daemon until it has seen the fabric as outlined, and returns its state folder.
func (f testFabric) remember(node, settings string, outlines ...string) string {
	d := newRunning(f.T)
	d.configure(settings)
	d.start(f.Agent(node, "run", "--state-dir", d.dir))
	d.await(outlines...)
	d.Stop(syscall.SIGTERM)
	return d.dir
}

func (f testFabric) withState(dir, node, settings string, command ...string) result {
	return finish(f.T, f.Agent(node, append(command, "--state-dir", dir, "--config", writeConfig(f, settings))...))
}

func TestStateFileFromAFasterFabricLocksNobodyOut(t *testing.T) {
	const minimum = "min_group_rate = 40"
	f := newFabric(t, lab.Spec{Partitions: groupAt100, Hosts: twoGenerations})
	fast, slow := f.remember("edr", minimum, inDefault), f.remember("qdr", minimum, "ib0 refuse port_too_slow out")
	f.withState(fast, "edr", minimum, "check").want(0, "note ib0: if the group is lost", "rate from 100 Gb/s to 40 Gb/s")

	f.SetPartitions(noGroup)
	for node, state := range map[string]string{"edr": fast, "qdr": slow} {
		f.RestartSM()
		f.withState(state, node, minimum, "run", "--once").want(0)
		f.witness(node, sa.DefaultPKey, 40, true)
	}
	f.RestartSM()
	f.withState(fast, "edr", "", "run", "--once").want(1, "group_recreated")
	f.witness("edr", sa.DefaultPKey, 100, true)
}

func TestSlowHostEndsUpWithAGroup(t *testing.T) {
	f, d := newFabric(t, lab.Spec{Partitions: groupAt100, Hosts: twoGenerations}), newRunning(t)
	state := f.remember("qdr", "", "ib0 refuse port_too_slow out")
	f.SetPartitions(noGroup)
	f.RestartSM()
	f.withState(state, "qdr", "", "run", "--once").want(2, "cannot bring it back", "one interval")

	d.configure("")
	d.start(f.Agent("qdr", "run", "--state-dir", state))
	d.await(inDefault + " group_changed")
	f.witness("qdr", sa.DefaultPKey, 10, true)
}

func TestStockRuleOfAStandbyOverrulesNoWrittenValue(t *testing.T) {
	const written = "qkey = 0x1234\nmtu = 1024"
	f := newFabric(t, lab.Spec{Hosts: twoGenerations})
	state := f.remember("edr", written, inDefault+" group_differs")
	f.SetPartitions(noGroup)
	f.RestartSM()
	e := f.withState(state, "edr", written, "run", "--once", "--json").decided(0, "ib0 create ok in")
	if e.GroupQKey != "0x1234" || e.GroupMTU != 1024 || !strings.Contains(e.Hint, "--ipoib --mtu 1024 --qkey 0x1234 --diff") {
		t.Errorf("got %+v", e)
	}
}
