package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/config"
	"ipoib-agent/sa"
)

func TestTheHighestRateIsNotUrged(t *testing.T) {
	for _, conf := range []string{"", "Default=0x7fff,ipoib,rate=7:ALL=full;", "Default=0x7fff:ALL=full; a=1:ALL=full;"} {
		p := mustPlan(t, star("4xEDR", "4xHDR"), conf, Options{})
		wantText(t, p, "safe rate 100 Gb/s", "loses a lane, its host loses IPoIB")
		wantNoText(t, p, "--rate", "--diff", "min_group_rate", "raise")
	}
}

func TestNoCommandSlowsAPartitionForABadCable(t *testing.T) {
	const conf = "Default=0x7fff,ipoib,rate=16:ALL=full;"
	for links, command := range map[string]string{
		"1xEDR 4xEDR":       "",
		"1xEDR 4xFDR 4xEDR": "", // at 56 Gb/s the first would still be out
		"4xFDR 4xEDR":       "--pkey 0xffff --rate 56 --diff",
		"4xQDR 2xEDR 4xEDR": "--pkey 0xffff --rate 40 --diff",
	} {
		for _, opts := range []Options{{}, atRate(200)} {
			p := mustPlan(t, star(strings.Fields(links)...), conf, opts)
			wantNoText(t, p, "min_group_rate")
			if command != "" {
				wantText(t, p, command, "whether the slowest links can go faster")
				continue
			}
			wantText(t, p, "repair 1 degraded link")
			wantNoText(t, p, "--rate")
		}
	}
}

func TestRateOptionIsAdvisedOnlyIfSafe(t *testing.T) {
	topo := star("4xFDR", "4xEDR")
	wantText(t, mustPlan(t, topo, "", atRate(40)), "+Default=0x7fff,ipoib,rate=7 : ALL=full;", "min_group_rate = 40")
	p := mustPlan(t, topo, "", atRate(100))
	wantText(t, p, "No edit", "safe rate 56 Gb/s")
	wantNoText(t, p, "--rate", "min_group_rate")
}

func TestUFMIsMentionedOnce(t *testing.T) {
	p := mustPlan(t, star("4xEDR"), "a=1,ipoib:ALL;b=2,ipoib:ALL;", atRate(40))
	var remarks strings.Builder
	if _, err := p.Diff(&remarks); err != nil {
		t.Fatal(err)
	}
	for _, out := range []string{render(t, p.WriteText), render(t, p.WriteJSON), remarks.String()} {
		if strings.Count(out, "UFM") != 1 {
			t.Errorf("got:\n%s", out)
		}
	}
}

func TestAgentAcceptsThePastedTOML(t *testing.T) {
	conf := fmt.Sprintf("Default=0x7fff,ipoib:ALL=full; [fast] \"one\"=0x10,ipoib : %#x; clients=0x20,ipoib : ALL=full, %#x=limited;", hostGUID(1), hostGUID(0))
	for _, gbps := range []float64{2.5, 1200} {
		out := render(t, mustPlan(t, star("12xNDR", "12xNDR"), conf, atRate(gbps)).WriteText)
		pasted, err := config.Parse("pasted", strings.NewReader(out[strings.Index(out, "[[group]]"):]))
		if err != nil || len(pasted.Warnings) > 0 {
			t.Fatalf("got %+v, %v from:\n%s", pasted, err, out)
		}
		got := map[sa.PKey]string{}
		for _, group := range pasted.Groups {
			got[group.PKey] = fmt.Sprint(group.Policy.MinRate, ", optional: ", group.Optional)
		}
		head := fmt.Sprint(gbps, " Gb/s, optional: ")
		if diff := cmp.Diff(map[sa.PKey]string{0xffff: head + "false", 0x8010: head + "true", 0x8020: head + "true"}, got); diff != "" {
			t.Error(diff)
		}
	}
}
