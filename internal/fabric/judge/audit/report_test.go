package audit

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func wantGolden(t *testing.T, name string, write func(io.Writer) error) {
	var got strings.Builder
	if err := write(&got); err != nil {
		t.Fatal(err)
	}
	if *update {
		lab.WriteFile(t, "testdata/"+name, got.String())
	}
	if diff := cmp.Diff(lab.ReadFile(t, "testdata/"+name), got.String()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", name, diff)
	}
}

func TestJSON(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.add(joined, oneLane)
		r.add(joined, edr, edr)
		wantGolden(r.T, "report.json", r.look(Options{Try: subnet.Group{Rate: 16}}).WriteJSON)
	})
}

func TestTextOfManyAlikeIsShort(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		for range 2000 {
			r.add(nil, edr)
		}
		for range 30 {
			r.add(joined, oneLane)
		}
		r.add(joined, rate.Link{Width: 4, Speed: rate.DDR})
		r.add(nil, edr).SetMTU(3)
		r.add(joined, edr, edr)
		wantGolden(r.T, "report.txt", r.look(Options{PKey: sa.DefaultPKey}).WriteText)
	})
}

func TestJSONKeepsTheSeverityAndTheCodes(t *testing.T) {
	withRig(t, 1, func(r *rig) {
		r.ports[0].SetPKeys(sa.DefaultPKey, storage.Base())
		r.add(joined, oneLane)
		report, passed := r.look(Options{}), new(Report)
		var b bytes.Buffer
		r.must(report.WriteJSON(&b))
		r.must(json.Unmarshal(b.Bytes(), passed))
		if passed.Severity != finding.Critical || !slices.Equal(passed.Findings, report.Findings) ||
			len(passed.Caveats) != 1 || passed.Caveats[0].Code != "limited_view" || passed.Caveats[0].Severity != finding.Warning ||
			passed.Caveats[0].Sentences() != report.Notes[0] {
			r.Errorf("got %+v", passed)
		}
	})
}

func TestWhatIsNotKnownIsNotAnEmptyList(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		file, err := partitions.Parse("f", strings.NewReader("Default=0x7fff,ipoib,rate=7 : ALL=full;\ns=1,ipoib,rate=7 : ALL=full;"))
		r.must(err)
		lists := func(o Options) (empty []string) {
			var b strings.Builder
			r.must(r.look(o).WriteJSON(&b))
			for _, m := range regexp.MustCompile(`"(\w+)": \[\]`).FindAllStringSubmatch(b.String(), -1) {
				empty = append(empty, m[1])
			}
			return empty
		}
		all := Options{PKey: storage, Try: subnet.Group{Rate: rate40}, Rules: file, ExpectHosts: []string{"node1", "node2"}}
		all.Since = subnet.NewModel(read(r.T, r.first, config.Default(), live.Options{Needs: subnet.Everything}))
		if got := fmt.Sprint(lists(all)); got != "[findings unmet unjudged missing changes out locked_out degraded_links differences notes]" {
			r.Errorf("a whole view has the empty lists %s", got)
		}
		r.ports[0].SetPKeys(sa.DefaultPKey.Base(), storage.Base())
		if got := lists(Options{PKey: storage, Try: all.Try}); !slices.Equal(got, []string{"differences"}) { // none was asked for
			r.Errorf("a limited member has the empty lists %s", got)
		}
		r.StopSM()
		// Beside an unjudged entry, which names no ports here, an empty list of unmet ones misleads nobody.
		if got := lists(all); !slices.Equal(got, []string{"unmet", "ports"}) {
			r.Errorf("a silent SA has the empty lists %s", got)
		}
	})
}

func TestUFMIsNamedOnce(t *testing.T) {
	withRig(t, 1, func(r *rig) {
		r.add(both, rate.Link{Width: 4, Speed: rate.DDR})
		r.add(nil, edr).SetMTU(3)
		var b strings.Builder
		r.must(r.look(Options{}).WriteText(&b))
		if strings.Count(b.String(), "--diff") != 3 || strings.Count(b.String(), "UFM") != 1 {
			r.Error(b.String())
		}
	})
}
