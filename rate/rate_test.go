package rate

import (
	"errors"
	"strings"
	"testing"
)

// The codes of IBA volume 1, table 207, in the order of OpenSM's ib_path_compare_rates.
var table = []struct {
	gbps float64
	code Rate
}{
	{2.5, 2}, {5, 5}, {10, 3}, {14, 11}, {20, 6}, {30, 4}, {25, 15}, {28, 19}, {40, 7}, {60, 8}, {50, 20}, {56, 12},
	{80, 9}, {120, 10}, {100, 16}, {112, 13}, {168, 14}, {200, 17}, {300, 18}, {400, 21}, {600, 22}, {800, 23}, {1200, 24}, {1600, 25},
}

func TestCodesAndOrder(t *testing.T) {
	if len(All()) != len(table) {
		t.Errorf("%d rates are known, want %d", len(All()), len(table))
	}
	for i, a := range table {
		if r, ok := FromGbps(a.gbps); !ok || r != a.code || a.code.Gbps() != a.gbps {
			t.Errorf("%g Gb/s is code %d, and code %d is %v", a.gbps, r, a.code, a.code)
		}
		for j, b := range table {
			if a.code.Below(b.code) != (i < j) {
				t.Errorf("%v below %v: got %t", a.code, b.code, i >= j)
			}
		}
	}
}

func TestUnknownCodesAreLeftToTheSA(t *testing.T) {
	for _, r := range []Rate{0, 1, 26, 63} {
		if r.Known() || r.Below(Default) || Default.Below(r) || !strings.Contains(r.String(), "unknown") || r.Links() != nil {
			t.Errorf("code %d passes for %v", r, r)
		}
	}
	if _, ok := FromGbps(0); ok {
		t.Error("0 Gb/s has a code")
	}
}

func TestParse(t *testing.T) {
	for gbps, spellings := range map[float64][]string{
		2.5:  {"2.5", "1xSDR", "2.5 Gb/sec (1X)", "2.5 Gb/sec (1X SDR)"},
		40:   {"40", "40.0", " 40 Gb/s ", "40gbps", "40 Gbit/s", "QDR", "4xQDR", "qdr 4x", "4X FDR10"},
		56:   {"56G", "fdr", "56 Gb/sec (4X FDR)"},
		100:  {"100g", "EDR", "HDR100", "2xHDR"},
		120:  {"12X QDR"},
		200:  {"HDR", "NDR200"},
		1600: {"8xXDR"},
	} {
		for _, s := range spellings {
			if r, err := Parse(s); err != nil || r.Gbps() != gbps {
				t.Errorf("Parse(%q) = %v, %v; want %g Gb/s", s, r, err, gbps)
			}
		}
	}
}

func TestParseErrors(t *testing.T) {
	for s, want := range map[string]string{
		"7":                  "the nearest are 5 and 10 Gb/s; rate code 7 is 40 Gb/s",
		"1":                  "the nearest is 2.5 Gb/s",
		"9999":               "the nearest is 1600 Gb/s",
		"-10":                "-10 Gb/s is not an InfiniBand rate",
		"40 Gb/sec (4X FDR)": "contradicts itself: 4X FDR is 56 Gb/s",
		"":                   "is not a rate",
		"nan":                "is not a rate",
		"3xQDR":              "is not a rate",
		"4xZDR":              "is not a rate",
		"40 Mb/s":            "is not a rate",
	} {
		if r, err := Parse(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, %v; want an error with %q", s, r, err, want)
		}
	}
	if _, err := Parse("7"); !errors.As(err, new(*NoSuchRateError)) {
		t.Errorf("a number that is no rate gives %T", err)
	}
}

func TestEveryLinkReadsBack(t *testing.T) {
	for _, r := range All() {
		if len(r.Links()) == 0 {
			t.Errorf("no link runs at %v", r)
		}
		for _, link := range r.Links() {
			if got, err := ParseLink(link.String()); err != nil || got != link || got.Rate() != r {
				t.Errorf("%v reads back as %v, %v", link, got, err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range []string{"40", "2.5G", "56 Gb/sec (4X FDR)", "QDR 12x", "HDR100", "1e9", "(", "00x-"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		r, err := Parse(s)
		if err != nil {
			return
		}
		if again, err := Parse(r.String()); err != nil || again != r || !r.Known() {
			t.Errorf("%q is %v, which reads back as %v, %v", s, r, again, err)
		}
	})
}
