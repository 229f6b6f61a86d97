package ibnetdiscover

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// listed is in the form of "ibnetdiscover --ports --show".
const listed = `DR path slid 0; dlid 0; 0 -> new Channel Adapter {00000000000000a0} portnum 1 lid 0-0 ""
CA     3  1 0x0000000000000018 4x NDR - SW     1 65 0x0000000000000010 ( 'Mellanox Technologies Aggregation Node' - 'spine' )
RT     6  1 0x0000000000000031 4x QDR - SW     2  3 0x0000000000000020 ( 'gateway' - 'leaf' )
SW     1 65 0x0000000000000010 4x NDR - CA     3  1 0x0000000000000018 ( 'spine' - 'Mellanox Technologies Aggregation Node' )
SW     1  3 0x0000000000000010 4x ???                                    'spine'
SW     1  2 0x0000000000000010 4x XDR - CA     5  2 0x00000000000000a2 ( 'spine' - 'it's (dual)' )
SW     1  1 0x0000000000000010 4x FDR10 - SW     2  1 0x0000000000000020 ( 'spine' - 'leaf' )
SW     2  3 0x0000000000000020 4x QDR - RT     6  1 0x0000000000000031 ( 'leaf' - 'gateway' )
SW     2  2 0x0000000000000020 1x DDR - CA     4  1 0x00000000000000a1 ( 'leaf' - 'it's (dual)' )
SW     2  1 0x0000000000000020 4x FDR10 - SW     1  1 0x0000000000000010 ( 'leaf' - 'spine' )
CA     4  1 0x00000000000000a1 1x DDR - SW     2  2 0x0000000000000020 ( 'it's (dual)' - 'leaf' )
CA     5  2 0x00000000000000a2 4x XDR - SW     1  2 0x0000000000000010 ( 'it's (dual)' - 'spine' )
`

var listedPorts = []string{"it's (dual)[1] a1 1xDDR 5 to leaf[2]", "it's (dual)[2] a2 4xXDR 800 to spine[2]"}

func TestListOfPorts(t *testing.T) {
	want := append(slices.Clone(listedPorts), "spine[1] 4xFDR10 40 to leaf[1]")
	for name, saved := range map[string]string{
		"as written":    listed,
		"CRLF":          strings.ReplaceAll(listed, "\n", "\r\n"),
		"single spaces": strings.NewReplacer("     ", " ", "  ", " ").Replace(listed),
		"sorted":        strings.Join(slices.Sorted(strings.Lines(listed[strings.Index(listed, "CA "):])), ""),
	} {
		f := mustParse(t, saved)
		if diff := cmp.Diff(want, describe(f)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if f.census() != [3]int{2, 1, 1} || len(f.Devices) != 4 || f.isIncomplete() {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestFilteredListIsIncomplete(t *testing.T) {
	f := mustParse(t, listed[strings.Index(listed, "\nCA     4"):])
	if got := describe(f); !f.isIncomplete() || len(got) != 3 || !slices.Equal(got[:2], listedPorts) || !strings.Contains(got[2], "cut short") {
		t.Errorf("got %q, incomplete: %t", got, f.isIncomplete())
	}
}

func TestDamagedListNeverPassesAsWhole(t *testing.T) {
	for i := range listed {
		for _, topo := range []string{listed[:i], listed[i:]} {
			if f, err := parse(topo); err == nil && !f.isIncomplete() && !slices.Equal(describe(f), describe(mustParse(t, listed))) {
				t.Fatalf("got %q from:\n%s", describe(f), topo)
			}
		}
	}
	for topo, want := range map[string]string{
		listed + listed[strings.Index(listed, "RT "):]: `topo:13: port 1 of "gateway" is listed twice`,
		listed + pair: "topo:13: not a line that ibnetdiscover writes",
	} {
		if _, err := parse(topo); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// multiPlane returns a host that has a switch on each plane, in both of ibnetdiscover's forms.
func multiPlane(links ...string) (records, rows string) {
	adapter := "Ca 4 \"H-a0\" # \"gpu\"\n"
	for i, link := range links {
		n := i + 1
		records += fmt.Sprintf("Switch 145 \"S-%[1]d0\" # \"asic%[1]d\"\n[7] \"H-a0\"[%[1]d](a0) # \"gpu\" lid 9 %s\n", n, link)
		adapter += fmt.Sprintf("[%[1]d](a0) \"S-%[1]d0\"[7] # lid 9 lmc 0 \"asic%[1]d\" lid %[1]d %s\n", n, link)
		rows += fmt.Sprintf("CA 9 %[1]d 0xa0 %[2]s %[3]s - SW %[1]d 7 0x%[1]d0 ( 'gpu' - 'asic%[1]d' )\n"+
			"SW %[1]d 7 0x%[1]d0 %[2]s %[3]s - CA 9 %[1]d 0xa0 ( 'asic%[1]d' - 'gpu' )\n", n, link[:2], link[2:])
	}
	return records + adapter, rows
}

func TestPlanesAreOnePort(t *testing.T) {
	for links, want := range map[string]string{
		"1xXDR 1xXDR 1xXDR 1xXDR": "4xXDR 800",
		"1xXDR 1xXDR 1xXDR":       "1xXDR 0",
		"1xXDR 1xXDR":             "1xXDR 0",
		"1xXDR":                   "1xXDR 0",
		"1xXDR 1xNDR 1xXDR 1xXDR": "1xXDR 0",
		"4xXDR 4xXDR 4xXDR 4xXDR": "4xXDR 0",
		"1xSDR 1xSDR 1xSDR 1xSDR": "1xSDR 0", // from an ibnetdiscover that does not know XDR
	} {
		records, rows := multiPlane(strings.Fields(links)...)
		for _, topo := range []string{records, rows} {
			f := mustParse(t, topo)
			if diff := cmp.Diff([]string{"gpu[1] a0 " + want + " to asic1[7]"}, describe(f)); diff != "" {
				t.Errorf("%s: %s", links, diff)
			}
			if link := f.Ports[0].Link; link.IsPlane() == link.Rate.Known() {
				t.Errorf("%s: got %+v", links, link)
			}
		}
	}
}
