package audit

import (
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
)

// A snapshot may come with a bug report. Whatever loads can be judged, and shown on a terminal.
func FuzzSnapshot(f *testing.F) {
	sound := regexp.MustCompile(`"crc32": \d+,|\n *`).ReplaceAllString(lab.ReadFile(f, "../../subnet/testdata/format1.json"), "")
	f.Add(sound)
	earlier, err := subnet.Load("earlier", strings.NewReader(sound))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, content string) {
		s, err := subnet.Load("saved", strings.NewReader(content))
		if err != nil {
			return
		}
		for _, o := range []Options{{}, {Try: subnet.Group{Rate: 16, MTU: 5}, Rules: partitions.Default(), ExpectHosts: []string{"n1", "n2"}, Since: subnet.NewModel(earlier), Nodes: nodes("*")}} {
			if report, err := Judge(subnet.NewModel(s), o); err == nil {
				var b strings.Builder
				hostList(report)
				if report.WriteJSON(io.Discard) != nil || report.WriteText(&b) != nil ||
					strings.ContainsFunc(b.String(), func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
					t.Errorf("got %q", b.String())
				}
			}
		}
	})
}
