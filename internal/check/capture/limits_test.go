package capture

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/check/screen"
	"ipoib-agent/internal/host/linux"
	"ipoib-agent/mcast"
)

// manyPorts returns the capture of a host whose ports cannot be read, with so many [[group]] tables for every port.
func manyPorts(ports, groups int) *Capture {
	c := &Capture{Header: Format.Header, Root: "/", Settings: Settings{Name: "config.toml"}}
	c.Kernel.Folders = answers[[]string]{"/sys/class/infiniband": {Value: names("mlx5_", ports)}, "/sys/class/net": {}}
	var text strings.Builder
	for n := range groups {
		fmt.Fprintf(&text, "[[group]]\npkey = %d\n", n+1)
	}
	c.Settings.Text = text.String()
	return c
}

func names(prefix string, count int) (all []string) {
	for n := range count {
		all = append(all, fmt.Sprint(prefix, n))
	}
	return all
}

func reread(tb testing.TB, c *Capture) (*Capture, error) {
	content, err := json.Marshal(c)
	if err != nil {
		tb.Fatal(err)
	}
	return Read("saved", strings.NewReader(string(content)))
}

func TestPortsTimesGroupsHasALimit(t *testing.T) {
	c, err := reread(t, manyPorts(1000, 4000))
	if err != nil {
		t.Fatal(err)
	}
	s := replay(t, c)
	if s.Problem == nil || s.Problem.Reason != mcast.TooManyGroups || s.Severity() != finding.Unknown || len(s.Groups) > 0 {
		t.Errorf("%s, with %d entries", s.Summary(), len(s.Groups))
	}
	if s := replay(t, manyPorts(8, 128)); len(s.Groups) != 8*128 {
		t.Errorf("eight full P_Key tables give %s", s.Summary())
	}
}

func TestCountsHaveLimits(t *testing.T) {
	folder := func(path string, count int) func(*Capture) {
		return func(c *Capture) { c.Kernel.Folders[path] = answer[[]string]{Value: names("e", count)} }
	}
	for want, grow := range map[string]func(*Capture){
		"network interfaces":               folder("/sys/class/net", maxInterfaces+1),
		"pairs of a port and an interface": folder("/sys/class/net", maxInterfaces),
		"files and devices":                folder("/sys/class/infiniband_mad", maxEntries),
		"ports or devices on one adapter":  folder("/sys/class/infiniband/mlx5_0/..", maxSiblings+1),
		"IP addresses": func(c *Capture) {
			c.Kernel.Addresses = answers[[]linux.Address]{"all": {Value: make([]linux.Address, maxAddresses+1)}}
		},
	} {
		c := manyPorts(2000, 0)
		grow(c)
		if _, err := reread(t, c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the limit of %s", err, want)
		}
	}
}

// The first two are the largest checks that are judged, and the last is refused.
func BenchmarkLoadAtTheLimit(b *testing.B) {
	for _, size := range [][2]int{{1024, 16}, {4, 4096}, {1000, 4000}} {
		b.Run(fmt.Sprintf("ports=%d/groups=%d", size[0], size[1]), func(b *testing.B) {
			c := manyPorts(size[0], size[1])
			b.ReportAllocs()
			for b.Loop() {
				screen.Render(replay(b, c), c.Saved, false)
			}
		})
	}
}
