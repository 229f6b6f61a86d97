package among

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/hostset"
	"ipoib-agent/internal/fabric/judge/expect"
)

// A grid is the report's table of hosts (rows) and rails (columns). Hosts whose cells are all the same share a row.
type grid struct {
	rails []string
	rows  []*row
}

type row struct {
	hosts []string
	cells []string
}

// These are the table's cells for ports without a fault. They are short and not in capitals, so that faults stand
// out.
const (
	cellWorks    = "ok"
	cellUnused   = "up"
	cellNoPort   = "-"
	cellUnjudged = "?"
)

// unknownRail is the heading of the table column for a missing port whose rail is not known.
const unknownRail = "another"

// marks has the text that the table of hosts and rails shows for each fault. No text is wider than the usual column
// heading, "mlx5_0".
var marks = map[string]string{
	expect.Absent:         "GONE",
	expect.PortMissing:    "GONE",
	expect.PortSlow:       "SLOW",
	expect.PortTooSlow:    "SLOW",
	linkDegraded:          "LINK",
	expect.RailsCrossed:   "CROSS",
	expect.NotInPartition: "PKEY",
	expect.NotFull:        "LIMIT",
	expect.Slot0Differs:   "SLOT0",
	expect.NoGroup:        "GROUP",
	expect.MTUTooSmall:    "MTU",
	expect.NotJoined:      "JOIN",
	noPath:                "PATH",
}

func (j *judge) drawGrid() grid {
	type place struct{ host, rail string }
	marked := map[place]string{}
	rails := map[string]bool{}
	mark := func(f Fault, cell string) {
		if f.Reason == expect.PortMissing && f.Host != "" && f.rail == "" {
			f.rail = unknownRail
		}
		if marked[place{f.Host, f.rail}] == "" {
			marked[place{f.Host, f.rail}] = cell
		}
		rails[f.rail] = true
	}
	for _, f := range j.report.Faults {
		mark(f, marks[f.Reason])
	}
	for _, f := range j.report.Unjudged {
		mark(f, cellUnjudged)
	}
	present := map[string]*hostset.Host{}
	for _, port := range j.set.Ports {
		present[port.Host.Name] = port.Host
		rails[port.Rail.Name] = true
	}
	delete(rails, "")

	g := grid{rails: slices.SortedFunc(maps.Keys(rails), hostset.CompareRails)}
	byCells := map[string]*row{}
	for _, name := range j.asked {
		r := new(row)
		for _, rail := range g.rails {
			cell := j.cellOf(present[name], rail)
			if whole := marked[place{name, ""}]; whole != "" && (present[name] == nil || cell != cellNoPort) {
				cell = whole
			}
			if own := marked[place{name, rail}]; own != "" {
				cell = own
			}
			r.cells = append(r.cells, cell)
		}
		key := strings.Join(r.cells, " ")
		if byCells[key] == nil {
			byCells[key] = r
			g.rows = append(g.rows, r)
		}
		byCells[key].hosts = append(byCells[key].hosts, name)
	}
	slices.SortStableFunc(g.rows, func(a, b *row) int { return len(b.hosts) - len(a.hosts) })
	return g
}

// cellOf returns the table cell for a host's port on a rail, given that the port has no fault. h is nil if the host
// was not found.
func (j *judge) cellOf(h *hostset.Host, rail string) string {
	if h == nil || h.On(rail) == nil {
		return cellNoPort
	}
	port := h.On(rail)
	if slices.ContainsFunc(j.judged, func(p *partition) bool { return p.works(port) }) {
		return cellWorks
	}
	return cellUnused
}

func (g grid) write(p *page.Page) {
	const mostRows = 2 * page.MostRows
	if len(g.rails) == 0 {
		return
	}
	p.Linef("")
	table := tabwriter.NewWriter(p, 0, 0, 1, ' ', 0)
	fmt.Fprintf(table, "  \t%s\n", strings.Join(g.rails, "\t"))
	hasUnused := false
	for _, r := range g.rows[:min(len(g.rows), mostRows)] {
		fmt.Fprintf(table, "  %s \t%s\n", foldHosts(r.hosts), strings.Join(r.cells, "\t"))
		hasUnused = hasUnused || slices.Contains(r.cells, cellUnused)
	}
	table.Flush()
	if len(g.rows) > mostRows {
		p.Linef("  and %s", text.Count(len(g.rows)-mostRows, "more row", "more rows"))
	}
	if hasUnused {
		p.Linef("  (%s: the link is up, but the port does not use these partitions)", cellUnused)
	}
}

// foldHosts returns the hosts as a host list, such as "gpu[01-04]". If that is too long, it names only the first host
// and counts the others, as in "gpu01 and 57 more".
func foldHosts(hosts []string) string {
	const mostColumns = 28
	list := hostlist.Describe(hosts)
	if len(list) <= mostColumns || len(hosts) == 1 {
		return list
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(hosts)))
	return fmt.Sprintf("%s and %s more", hosts[0], text.Thousands(len(distinct)-1))
}
