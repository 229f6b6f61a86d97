package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// checkSources requires the same answers live, from a saved file, and with the SA's key.
func (c *cluster) checkSources(from *clusterPort) {
	dir := c.TempDir()
	saved, keyedFile, key := filepath.Join(dir, "saved"), filepath.Join(dir, "keyed"), writeConfig(c.T, lab.KeyConfig(c.T, 1))
	live := func(flags ...string) result {
		return call(c.T, append([]string{"fabric", "--ibsim", from.node}, flags...)...)
	}
	same := func(what string, flags []string, want, got result) {
		got.stderr = regexp.MustCompile(`.*allows no second look.*\n`).ReplaceAllString(got.stderr, "")
		if diff := cmp.Diff(fmt.Sprintln(want.code, want.stdout, want.stderr), fmt.Sprintln(got.code, got.stdout, got.stderr)); diff != "" {
			c.Errorf("from %s, %s with %q (-live +other):\n%s", from.node, what, flags, diff)
		}
	}
	// A file has every partition, whatever the flags were.
	narrow := []string{"--pkey", "0xffff", "--node", "sm"}
	same("saving", narrow, live(narrow...), live(append(narrow, "--save", saved)...))
	live("--save", keyedFile, "--config", key)

	other := writePartitions(c.T, "Default=0x7fff,ipoib,rate=7 : ALL=full;\np=0x10,ipoib,indx0 : ALL=limited;")
	choices := [][]string{
		{"--pkey", oneOf(c.random, c.partitions...).pkey.String()}, {"--node", "h[1-5]", "--node", "s*"}, {"--rate", "40", "--mtu", "2048"},
		{"--expect-hosts", "h[0-40],sm"}, {"--since", saved}, {"--partitions", oneOf(c.random, c.file, other)},
	}
	isFullInAll := !slices.ContainsFunc(c.partitions, func(p *clusterPartition) bool { return !p.isFull[from] })
	for range 4 {
		flags := oneOf(c.random, nil, []string{"--json"}, []string{"--hostlist"})
		for _, choice := range choices {
			if c.random.IntN(3) == 0 {
				flags = append(flags, choice...)
			}
		}
		plain, keyed := live(flags...), live(append(flags, "--config", key)...)
		same("loaded", flags, plain, call(c.T, append([]string{"fabric", "--load", saved}, flags...)...))
		same("loaded from a run with the key", flags, keyed, call(c.T, append([]string{"fabric", "--load", keyedFile}, flags...)...))
		// The key compares more, and shows a limited member the others. checkView judges that view.
		if isFullInAll && !strings.Contains(strings.Join(flags, " "), "--partitions") {
			keyed.stderr = regexp.MustCompile(`.*may have IPoIB there.*\n`).ReplaceAllString(keyed.stderr, "") // only the key knows
			keyed.stdout = strings.Replace(keyed.stdout, "the groups of partitions that it is not in", "partitions that it is not in", 1)
			same("with the key", flags, plain, keyed)
		}
	}
}

func TestFabricComparesEachRunWithTheOneBefore(t *testing.T) {
	r := newRack(t, lab.Spec{}, "4xEDR", "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	file := filepath.Join(t.TempDir(), "last.json")
	again := func(flags ...string) result { return r.look(append(flags, "--since", file, "--save", file)...) }
	r.look("--since", file).want(3, "no such file")
	again().want(0, "does not exist yet")
	again().want(0, "Nothing has changed since")

	r.Unplug("n3")
	lab.Eventually(t, "the SM to miss n3", func() bool { return strings.Contains(r.look().stdout, "4 of 4 ports") })
	r.look("--since", file, "--node", "n3").want(1, "n3", "leaf0 port 5")
	r.look("--since", file, "--node", "n2").want(0, "Nothing has changed")
	r.look("--since", file, "--expect-hosts", "n[1-3]").want(2, "n3 is not on the fabric, last seen at leaf0 port 5")

	before := lab.ReadFile(t, file)
	r.StopSM()
	again("--config", writeConfig(t, "[sa]\ntimeout = '50ms'")).want(3, "stays as it is", "No change since")
	if lab.ReadFile(t, file) != before {
		t.Error("a silent SA cost the earlier snapshot")
	}
}

func TestFabricRefusesFilesThatItCannotUse(t *testing.T) {
	const fixture = "../../internal/fabric/subnet/testdata/format1.json"
	call(t, "fabric", "--load", fixture, "--device", "mlx5_9").want(3, "shows no other port's view")
	call(t, "fabric", "--load", fixture, "--pkey", "0x8077").want(3, "no port of this fabric is in partition 0x8077")
	call(t, "fabric", "--load", fixture, "--save", "/no/such/folder/file").want(3, "cannot write /no/such/folder/file")
	call(t, "fabric", "--load", fixture, "--save", "-").want(3, "needs the name of a file")
	call(t, "fabric", "--load", "-", "--partitions", "-").want(3, "only one of the files")
	call(t, "fabric", "--load", "fabric_snapshot_test.go").want(3, "fabric_snapshot_test.go")
	call(t, "fabric", "--load", fixture, "--expect-hosts", "n[1-999999999]").want(3, "--expect-hosts:", "limit")
	call(t, "fabric", "--load", fixture, "--expect-hosts", "@"+os.DevNull).want(3, "--expect-hosts:")
}

func TestARunThatTellsNoChangeKeepsTheFileToCompareWith(t *testing.T) {
	r, file := newRack(t, lab.Spec{}, "4xEDR", "4xEDR"), filepath.Join(t.TempDir(), "saved")
	r.joinAll(sa.DefaultPKey)
	rolling := []string{"--since", file, "--save", file}
	r.look(rolling...).want(0, "does not exist yet")
	r.Unplug("n2")
	r.SetPartitions("Default=0x7fff,ipoib : ALL=limited, SELF=full;")
	r.SM.Sweep()
	r.look(rolling...).want(1, "stays as it is")

	r.SetPartitions("Default=0x7fff,ipoib : ALL=full;")
	r.SM.Sweep()
	r.look(append(rolling, "--node", "mistyped")...).want(3)
	r.look(rolling...).want(1, "n2 mlx5_0 is gone")
	r.look(rolling...).want(0, "Nothing has changed")
}
