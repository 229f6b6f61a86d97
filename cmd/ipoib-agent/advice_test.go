package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// These tests follow the agent's advice as an administrator would. The real
// OpenSM judges what that does to the patient, and to everyone else.

const (
	advisedPKey  = sa.PKey(0x8010)
	wantsAdvised = "[[group]]\npkey = 0x8010\n"
	usualDefault = "Default=0x7fff,ipoib : ALL=full;\n"
	withQoS      = "qos TRUE"
	noFileAtAll  = "<no file>"
)

func TestAdviceKeepsTheDefaultPartition(t *testing.T) {
	for name, conf := range map[string]string{"no file": noFileAtAll, "empty": "", "comments": "# one\n# two, with no newline"} {
		t.Run(name, func(t *testing.T) {
			c := startClinic(t, "")
			c.boot(conf)
			c.wantCured(wantsAdvised+"create = false", mcast.PKeyMissing, mcast.GroupAbsent)
			c.wantGroup(sa.DefaultPKey, "10 Gb/s, 2048 bytes, Q_Key 0x0b1b, SL 0")
			c.wantPKeys("b", 0xffff)
		})
	}
}

func TestAdviceForASlowPortKeepsTheRestOfTheRule(t *testing.T) {
	c := startClinic(t, withQoS)
	c.boot("Default=0x7fff,ipoib : ALL=limited, SELF=full;\nst=0x8010,ipoib,indx0,sl=3,Q_Key=0x1234,rate=16,defmember=full : ALL;\n")
	c.wantCured("", mcast.PortTooSlow)
	c.wantGroup(advisedPKey, "40 Gb/s, 2048 bytes, Q_Key 0x1234, SL 3")
	c.wantPKeys("b", 0x8010, 0x7fff)
}

func TestAdviceForASlowPortKeepsDefaultLimited(t *testing.T) {
	c := startClinic(t, "")
	c.boot(fmt.Sprintf("Default=0x7fff,ipoib,rate=16 : ALL=limited, SELF=full, %v=full;\n", c.guids[patient]))
	c.wantCured("", mcast.PortTooSlow)
	c.wantPKeys("b", 0x7fff)
}

func TestAdviceForANewMemberKeepsItsFirstSlotAndTheUnicastSL(t *testing.T) {
	c := startClinic(t, withQoS)
	c.boot(fmt.Sprintf("%sst=0x8010,ipoib,indx0,sl=3 : %v=full;\n", usualDefault, c.guids["a"]))
	c.wantCured(wantsAdvised, mcast.PKeyMissing)
	c.wantPKeys(patient, 0xffff, 0x8010)
}

func TestAdviceLeavesATenantInItsPartition(t *testing.T) {
	c := startClinic(t, "")
	c.boot(fmt.Sprintf("Default=0x7fff,ipoib : ALL=limited, SELF=full;\n"+
		"acme=0x0021,ipoib : %v=full;\nglobex=0x0022,ipoib : %v=full;\n", c.guids[patient], c.guids["a"]))
	config := writeConfig(t, "[[group]]\npkey = 0x8022") // as after a typing mistake; ib0 is in Default
	for _, command := range [][]string{{"check"}, {"run", "--once"}} {
		said := finish(t, c.fabric.Agent(patient, append(command, "--config", config)...))
		said.want(2, "pkey_limited", "pkey_missing", "could let two tenants talk")
		if strings.Contains(said.stdout, "--add") {
			t.Error(said.stdout)
		}
	}
}

func TestAdviceForAForgottenFlagKeepsTheRulesValues(t *testing.T) {
	for name, tt := range map[string]struct{ options, rule, config, want string }{
		"from the rule":    {withQoS, "rate=7,sl=2", "", "40 Gb/s, 2048 bytes, Q_Key 0x0b1b, SL 2"},
		"SL 0 without QoS": {"", "rate=7,sl=2", "", "40 Gb/s, 2048 bytes, Q_Key 0x0b1b, SL 0"},
		"from the config":  {withQoS, "rate=7", "qkey = 0x1234\nsl = 4", "40 Gb/s, 2048 bytes, Q_Key 0x1234, SL 4"},
	} {
		t.Run(name, func(t *testing.T) {
			c := startClinic(t, tt.options)
			c.boot(usualDefault + "st=0x0010," + tt.rule + " : ALL=full;\n")
			c.wantCured(wantsAdvised+tt.config, noPermanentGroup)
			c.wantGroup(advisedPKey, tt.want)
		})
	}
}

func TestLowerRateComesWithAWarningAndTakesTheMGIDsAlong(t *testing.T) {
	c := startClinic(t, "")
	c.boot(usualDefault + "st=0x8010,ipoib,rate=17 :\n\tmgid=ff12:401b::1,rate=17\n\tmgid=ff12:601b::1\n\tmgid=ff12::10\n\tALL=full;\n")
	if groups := c.observe().Groups; len(groups) != 5 {
		t.Fatalf("want five groups to start with, got %v", groups)
	}
	c.edit("--pkey", "0x8010", "--rate", "100").want(0, "Warning: this lowers the rate of st from 200 Gb/s to 100 Gb/s")
}

func TestBadMTUIsNeverCarriedIntoAGroup(t *testing.T) {
	c := startClinic(t, "")
	c.boot(usualDefault + "st=0x8010,mtu=4096 : ALL=full;\n")
	c.plan("--pkey", "0x8010", "--rate", "40", "--diff").want(3, "for 4096 bytes write mtu=5")
	c.edit("--pkey", "0x8010", "--rate", "40", "--mtu", "4096")
	c.wantGroup(advisedPKey, "40 Gb/s, 4096 bytes, Q_Key 0x0b1b, SL 0")
}

func TestSLOfTheOtherIPGroupsFollowsWithAndWithoutQoS(t *testing.T) {
	for _, options := range []string{withQoS, ""} {
		t.Run(options, func(t *testing.T) {
			c := startClinic(t, options)
			c.boot(usualDefault + "st=0x8010,ipoib :\n\tmgid=ff12:401b::1,sl=0\n\tALL=full;\nst=0x8010 : SELF=full;\n")
			c.edit("--pkey", "0x8010", "--sl", "5").want(0, "only if QoS is on")
		})
	}
}

func TestAdviceOnRandomFilesHurtsNoBystander(t *testing.T) {
	const seeds = 40
	var cured sync.Map
	var ran atomic.Int32
	t.Cleanup(func() {
		if ran.Load() < seeds {
			return // some were skipped, or have failed already
		}
		for _, fault := range []mcast.Reason{
			mcast.PKeyMissing, mcast.Reason(mcast.PKeyLimited), mcast.GroupAbsent, noPermanentGroup,
			mcast.PortTooSlow, mcast.GroupBelowMinimum, mcast.MTUTooSmall,
		} {
			if _, seen := cured.Load(fault); !seen {
				t.Errorf("no seed had the fault %q", fault)
			}
		}
	})
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 10))
			c := startClinic(t, oneOf(random, withQoS, ""))
			c.boot(randomPartitions(random, c.guids))
			for _, fault := range c.cure(randomSettings(random)) {
				cured.Store(fault, true)
			}
			ran.Add(1)
		})
	}
}

func randomSettings(random *rand.Rand) string {
	return oneOf(random, "", "create = false\n") +
		oneOf(random, "", "", "min_group_rate = 25\n") +
		oneOf(random, "", "", "mtu = 1024\n", "qkey = 0x77\n", "sl = 4\n") +
		oneOf(random, wantsAdvised, wantsAdvised, wantsAdvised, "[[group]]\npkey = 0xffff\n")
}

func randomPartitions(random *rand.Rand, guids map[string]sa.GUID) string {
	if random.IntN(8) == 0 {
		return oneOf(random, noFileAtAll, "", "# nothing yet\n", "\n# no newline")
	}
	// The rules of different partitions are mixed, but those of one keep their order.
	var queues [][]string
	for _, id := range []string{"Default=0x7fff", "st=0x0010", "mpi = 0x8020", "auto"} {
		if random.IntN(6) > 0 {
			queues = append(queues, randomRulesFor(random, id, guids))
		}
	}
	conf := oneOf(random, "", "# The partitions; see opensm(8).\n\n")
	for len(queues) > 0 {
		i := random.IntN(len(queues))
		conf += queues[i][0] + oneOf(random, ";\n", " ;\n\n", "; # done\n")
		if queues[i] = queues[i][1:]; len(queues[i]) == 0 {
			queues = append(queues[:i], queues[i+1:]...)
		}
	}
	return strings.TrimRight(conf, oneOf(random, "", "", "\n", "\n;"))
}

// randomRulesFor returns the rules of one partition, without their semicolons.
func randomRulesFor(random *rand.Rand, id string, guids map[string]sa.GUID) (rules []string) {
	comma := oneOf(random, ",", ", ", " , ")
	maybe := func(choices ...string) string {
		if choice := oneOf(random, choices...); choice != "" {
			return comma + choice
		}
		return ""
	}
	rate, mtu, sl := maybe("", "rate=3", "rate=7", "rate=12", "rate=16"), maybe("", "", "mtu=3", "mtu=5"), maybe("", "sl=0", "sl=3")
	values := rate + mtu + sl + maybe("", "Q_Key=0x1234") + maybe("", "TClass=1", "scope=2", "FlowLabel=9")

	count := 1 + random.IntN(3)
	groupRule := random.IntN(count)
	for n := range count {
		definition, body := id, ""
		if n == groupRule {
			definition += maybe("ipoib", "ipoib", "")
		}
		if n == groupRule || n > groupRule && random.IntN(2) == 0 {
			definition += values
			for i := range random.IntN(4) {
				mgid := fmt.Sprintf(oneOf(random, "ff12:401b::%x", "ff12:601b::%x", "ff12::%x"), uint16(random.Uint32())|uint16(i+1))
				body += "\n\tmgid=" + mgid + oneOf(random, "", rate, mtu, rate+mtu) + oneOf(random, "", " # a group")
			}
		}
		definition += maybe("", "", "", "indx0") + maybe("", "defmember=full", "defmember=limited")

		// Host a is in every partition, so that it can see every group.
		members := []string{guids["a"].String() + "=full"}
		for range random.IntN(4) {
			member := oneOf(random, "ALL", "ALL_CAS", "ALL_SWITCHES", "0xdead", guids["b"].String(), guids["c"].String(), guids[patient].String())
			members = append([]string{member + oneOf(random, "", "=full", "=limited")}, members...)
		}
		if strings.HasPrefix(id, "Default") {
			members = append(members, "SELF=full") // or no limited member could reach the SA
		}
		separator := oneOf(random, comma, ",\n\t", ", # a port\n    ")
		if body != "" || separator != comma {
			body += "\n\t"
		}
		rules = append(rules, definition+oneOf(random, ":", " : ")+body+strings.Join(members, separator))
	}
	return rules
}
