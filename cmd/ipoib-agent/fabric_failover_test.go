package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// Here the real OpenSM judges `fabric --partitions`: it is restarted on the file,
// and each change to a port's table or to a group must have been foretold, or named
// as not compared. And each difference that was foretold must come true.

func TestFabricForetellsEveryChangeOfAFile(t *testing.T) {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	seen, key := map[string]int{}, writeConfig(t, lab.KeyConfig(t, 1))
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 20))
			rules := newRuleSet(random)
			r := newRack(t, lab.Spec{Partitions: rules.String()}, "4xEDR", "4xEDR", "4xEDR", "4xEDR")
			before := r.facts()
			for range 12 {
				for range random.IntN(4) {
					rules.change(random)
				}
				file := writePartitions(t, rules.String())
				plain, keyed := r.look("--partitions", file, "--json").fabricJSON(), r.look("--partitions", file, "--json", "--config", key).fabricJSON()
				r.SetPartitions(rules.String())
				r.RestartSM()
				after := r.facts()
				changed := before.changesTo(after)
				for name, report := range map[string]fabricJSON{"without the key": plain, "with the key": keyed} {
					for _, problem := range judgeForecast(report, changed, seen, name) {
						t.Errorf("%s, %s:\n%s\n%+v\n%+v", name, problem, rules, report.Differences, report.NotCompared)
					}
				}
				if before = after; changed == nil {
					seen["nothing"]++
				}
			}
		})
	}
	for _, kind := range []string{"nothing", "without the key: membership", "without the key: slot0", "without the key: members", "without the key: group",
		"without the key: not compared", "with the key: slot0", "with the key: membership"} {
		if seen[kind] == 0 {
			t.Errorf("no seed had the case %q", kind)
		}
	}
	t.Log(seen)
}

// A fact is one thing that a file decides. Its guid is empty for a group.
type fact struct{ aspect, pkey, guid string }

type facts map[fact]string

// facts reads the ports' own tables, and asks about each group from inside its partition.
func (r rack) facts() facts {
	all := facts{}
	for _, name := range r.nodes {
		node, err := ibsim.Attach(r.Socket, name)
		if err != nil {
			r.t.Fatal(err)
		}
		table, err := node.PKeys()
		if node.Close(); err != nil {
			r.t.Fatal(err)
		}
		c := r.Dial(name)
		guid := c.Port.GID.GUID().String()
		all[fact{"slot0", "", guid}] = table[0].Full().String()
		for _, key := range slices.DeleteFunc(table, func(key sa.PKey) bool { return key.Base() == 0 }) {
			all[fact{"members", key.Full().String(), guid}], all[fact{"membership", key.Full().String(), guid}] = "in", key.String()
			if g, err := c.Get(r.t.Context(), c.Call, sa.Member{MGID: mcast.BroadcastMGID(key)}, sa.MaskMGID); err == nil {
				all[fact{"group", key.Full().String(), ""}] = fmt.Sprint(g.Rate, g.MTU, g.QKey, g.SL)
			}
		}
		c.Close()
	}
	return all
}

func (before facts) changesTo(after facts) (changed []fact) {
	either := maps.Clone(before)
	maps.Copy(either, after)
	for f := range either {
		if before[f] != after[f] && (f.aspect != "membership" || before[f] != "" && after[f] != "") {
			changed = append(changed, f)
		}
	}
	return changed
}

// aspectsOf says which facts each kind of difference is about.
var aspectsOf = map[string]string{
	"rate": "group", "mtu": "group", "qkey": "group", "sl": "group", "group_missing": "group", "group_not_in_file": "group", "group": "group",
	"member_missing": "members", "member_not_in_file": "members", "members": "members membership", "membership": "membership", "slot0": "slot0",
	"partition_missing": "members group", "partition_not_in_file": "members group", "partition": "members membership group",
}

func (d differenceJSON) covers(f fact) bool {
	return slices.Contains(strings.Fields(aspectsOf[d.Kind]), f.aspect) &&
		(d.PKey == f.pkey || f.pkey == "") && (d.GUIDs == nil || slices.Contains(d.GUIDs, f.guid))
}

func judgeForecast(report fabricJSON, changed []fact, seen map[string]int, name string) (problems []string) {
	known := map[string]bool{}
	for _, p := range report.Partitions {
		known[p.PKey] = true
	}
	for _, f := range changed {
		covers := func(d differenceJSON) bool { return d.covers(f) }
		unknownPartition := func(d differenceJSON) bool {
			return d.Kind == "partition" && d.PKey == "" && f.pkey != "" && !known[f.pkey]
		}
		switch {
		case slices.ContainsFunc(report.Differences, covers):
			seen[name+": "+f.aspect]++
		case slices.ContainsFunc(report.NotCompared, covers), slices.ContainsFunc(report.NotCompared, unknownPartition):
			seen[name+": not compared"]++
		default:
			problems = append(problems, fmt.Sprintf("nothing was said of %v", f))
		}
	}
	for _, d := range report.Differences {
		if !slices.ContainsFunc(changed, d.covers) {
			problems = append(problems, fmt.Sprintf("%v did not come true", d))
		}
	}
	return problems
}

// A ruleSet is a partitions.conf. The first rule is for Default.
type ruleSet [4]struct {
	absent       bool
	group, indx0 string
	all          string
	ports        [4]string
}

func newRuleSet(random *rand.Rand) *ruleSet {
	rules := new(ruleSet)
	for i := range rules {
		rules[i].group, rules[i].ports[0] = ",ipoib", "full"
	}
	rules[0].all = "full"
	for range 12 {
		rules.change(random)
	}
	return rules
}

// change makes one small edit, which may leave the meaning as it was.
func (rules *ruleSet) change(random *rand.Rand) {
	n := random.IntN(len(rules))
	switch rule := &rules[n]; random.IntN(8) {
	case 0:
		rule.absent = n > 0 && !rule.absent
	case 1:
		rule.group = oneOf(random, "", ",ipoib", ",ipoib,rate=7", ",ipoib,mtu=3", ",ipoib,Q_Key=0x1234")
	case 2, 4:
		rule.indx0 = oneOf(random, "", ",indx0")
	case 3:
		rule.all = oneOf(random, "", "full", "limited")
	default:
		rule.ports[random.IntN(len(rule.ports))] = oneOf(random, "", "full", "limited")
	}
}

func (rules *ruleSet) String() (conf string) {
	for i, rule := range rules {
		if rule.absent {
			continue
		}
		var members []string
		if rule.all != "" {
			members = append(members, "ALL="+rule.all)
		}
		for n, membership := range rule.ports {
			if membership != "" {
				members = append(members, fmt.Sprintf("0x%d001=%s", n+1, membership))
			}
		}
		conf += fmt.Sprintf("p%d=%#x%s%s : %s;\n", i, []int{0x7fff, 1, 2, 3}[i], rule.group, rule.indx0, strings.Join(append(members, "SELF=full"), ", "))
	}
	return conf
}

func TestFabricWarnsOfAStandbyFileThatWouldCutHostsOff(t *testing.T) {
	const live = "Default=0x7fff,ipoib : ALL=full;\nst=1,ipoib : ALL=limited, 0x1001=full, 0x2001=full;"
	r := newRack(t, lab.Spec{Partitions: live}, "4xEDR", "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.joinAll(0x8001)
	with := func(from, to string) result {
		return r.look("--partitions", writePartitions(t, strings.Replace(live, from, to, 1)))
	}
	with("", "").want(0, "No difference", "Not compared:", "slot 0 of the other ports")
	with(", 0x2001=full", "").want(1, "would turn 1 port from full to limited", "each other: n2")
	with("ALL=full", "ALL").want(1, "0xffff: the file would turn 5 ports from full to limited")
	with("st=1", "st=1,indx0").want(1, "slot 0 of 1 port, which moves ib0 to this partition: n1", "The file puts 0x8001 there on n[1-3],sm,standby")
	with("0x2001=full;", "0x2001=full\n;").want(1, "OpenSM may discard the file")
	with("ALL=full", "all=full").want(3, "OpenSM discards the whole file")
	with("st=1,ipoib", "st=1").want(1, "there is a group only if a host makes it again, as ipoib-agent does")
}
