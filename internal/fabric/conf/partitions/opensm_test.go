package partitions

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// Each fabric gets one file after another, by a restart or by SIGHUP, so that
// the ports' old tables could matter.
func TestOpenSMGivesTheTablesThatWereForetold(t *testing.T) {
	nodes := []string{"sm", "standby", "a", "b"}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random, moved := rand.New(rand.NewPCG(seed, 3)), 0
			fabric := lab.Start(t, lab.Spec{Hosts: []lab.Host{{Name: "a", Link: "4xEDR"}, {Name: "b", Link: "4xEDR"}}})
			var guids []sa.GUID
			for _, node := range nodes {
				guids = append(guids, fabric.Port(node).GID.GUID())
			}
			for round := range 8 {
				conf := randomMemberships(random, guids)
				fabric.SetPartitions(conf)
				if round%2 == 0 {
					fabric.RestartSM()
				} else {
					fabric.SM.AwaitSweep(func() { fabric.SM.Signal(syscall.SIGHUP) })
				}
				tables := mustParse(t, conf).Tables(guids[0])
				for i, node := range nodes {
					want := tables.Of(guids[i])
					if got := liveTable(fabric, node); !slices.Equal(got, want) {
						t.Errorf("round %d: %s (%v) has %v, want %v:\n%s", round, node, guids[i], got, want, conf)
					}
					if want[0].Full() != sa.DefaultPKey {
						moved++
					}
				}
			}
			if moved == 0 {
				t.Error("no file took slot 0 from the default partition")
			}
		})
	}
}

func randomMemberships(random *rand.Rand, guids []sa.GUID) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var conf strings.Builder
	for range 1 + random.IntN(6) {
		fmt.Fprintf(&conf, "p=%s%s : ", pick("0x7fff", "0x10", "0x10", "0x8011", "0x12"), pick("", ",indx0", ",indx0,defmember=full"))
		for range 1 + random.IntN(3) {
			port := guids[random.IntN(len(guids))].String()
			conf.WriteString(pick(port, port, port, "ALL", "ALL_CAS", "SELF", "ALL_SWITCHES") + pick("", "=full", "=limited", "=both") + ", ")
		}
		conf.WriteString("NONE;\n")
	}
	return conf.String()
}

// liveTable returns a port's P_Keys in the order of Tables.Of.
func liveTable(fabric *lab.Fabric, name string) []sa.PKey {
	table := fabric.PKeyTable(name)
	rest := slices.DeleteFunc(table[1:], func(key sa.PKey) bool { return key.Base() == 0 })
	slices.SortFunc(rest, func(a, b sa.PKey) int { return cmp.Compare(a.Base(), b.Base()) })
	return table[:1+len(rest)]
}

func TestOpenSMSurvivesSomeCarriageReturns(t *testing.T) {
	const conf = "a=1,ipoib : ALL=full\r\nSELF;"
	if _, err := parse(conf); err == nil || errors.Is(err, ErrDiscarded) {
		t.Errorf("got %v, want a refusal that does not say that the file is discarded", err)
	}
	if got := liveTable(lab.Start(t, lab.Spec{Partitions: conf}), "standby"); !slices.Equal(got, []sa.PKey{0x7fff, 1}) {
		t.Errorf("got %v, want a limited member", got)
	}
}
