package audit

import (
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/internal/subnet"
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
