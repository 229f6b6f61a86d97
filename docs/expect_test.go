package docs

import (
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

func TestExpectFilesAreValid(t *testing.T) {
	for _, example := range blocks(t, "toml expect", read(t, pages()...)) {
		if _, err := expectfile.Parse("", strings.NewReader(example)); err != nil {
			t.Errorf("%v, in\n%s", err, example)
		}
	}
}

func TestExpectMdHasEveryKeyAndCode(t *testing.T) {
	page := read(t, "expect.md")
	keys := find(t, `(?m)^\t\t"(\w+)": `, read(t, "../internal/fabric/conf/expectfile/parse.go"))
	reasons := []string{expect.MayBeHidden, expect.MayBeUnnamed, expect.NoAnswer, expect.Ambiguous}
	for _, word := range slices.Concat(keys, expect.Codes, reasons) {
		if !strings.Contains(page, "`"+word+"`") && !strings.Contains(page, "`[["+word+"]]`") {
			t.Errorf("expect.md does not have %s", word)
		}
	}
}

// newRack runs the cluster of expect.md, in which three hosts have a fault each.
func newRack(t *testing.T) site {
	c := lab.Rails{Hosts: 16, Rails: 4, Servers: []string{"oss1", "oss2"}}.Build()
	c.Adapter("gpu003", 2).Link = ""
	lab.Cross(c.Adapter("gpu007", 0), c.Adapter("gpu007", 1))
	servers := c.AdaptersOf("sm", "oss1", "oss2")
	var clients []*lab.Adapter
	for n := 1; n <= 16; n++ {
		if n != 12 {
			clients = append(clients, c.Adapter(lab.GPU(n), 0))
		}
	}
	rules := "Default=0x7fff : ALL=full;\nlustre=0x10,ipoib,rate=16 :\n  " +
		lab.Members(servers, "full") + ",\n  " + lab.Members(clients, "limited") + ";"
	s := newSite(t, lab.Start(t, lab.Spec{Net: c.Net(), Partitions: rules}))
	s.fabric.Join(0x8010, slices.Concat(servers, clients)...)
	return s
}

func TestTheExamplesOfExpectMdWorkOnOpenSM(t *testing.T) {
	s := newRack(t)
	page := read(t, "expect.md")
	shell := blocks(t, "sh", page)
	if len(shell) != 1 {
		t.Fatalf("expect.md has %d shell examples, and this test runs 1", len(shell))
	}
	s.want(shell[0], 0, "OK: ")
	s.want("cat expect.toml", 0, blocks(t, "toml expect", page)[0])

	s.write("expect.toml", blocks(t, "toml expect", page)[1])
	command, report, _ := strings.Cut(find(t, "(?s)\n\n```\n# (.*?)```", page)[0], "\n")
	s.want(command, 2, report)

	// The hint's own commands mend the partition.
	hint := find(t, "`(ipoib-agent fabric --save [^`]*)`", s.run(command, 2))[0]
	s.want(hint+" > change.diff; patch partitions.conf change.diff", 0, "patching file")
	s.fabric.SM.Sweep()
	if table := s.fabric.PKeyTable("gpu012-0"); !slices.Contains(table, sa.PKey(0x0010)) {
		t.Errorf("after the edit, gpu012 has the P_Keys %v", table)
	}
}
