package audit

import (
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

var (
	edr     = rate.Link{Width: 4, Speed: rate.EDR}
	oneLane = rate.Link{Width: 1, Speed: rate.QDR}
)

const (
	rate40  rate.Rate = 7
	storage sa.PKey   = 0x8001
)

// A rig is a fabric in the process, with groups at 40 Gb/s. Its first host asks.
type rig struct {
	*testing.T
	*memsa.Fabric
	first agent.Host
	ports []*memsa.Port
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, Fabric: memsa.New()}
	r.Configure(sa.DefaultPKey, rate40)
	r.Configure(storage, rate40)
	r.StartSM(1)
	return r
}

// add makes a host with a port for each link. The first port tries to join the given groups.
func (r *rig) add(groups []sa.PKey, links ...rate.Link) *memsa.Port {
	h := r.AddHost()
	if r.first == nil {
		r.first = h
	}
	for _, link := range links {
		r.ports = append(r.ports, h.AddPort(link))
	}
	port := r.ports[len(r.ports)-len(links)]
	port.SetPKeys(append([]sa.PKey{sa.DefaultPKey}, groups...)...)
	r.join([]*memsa.Port{port}, groups...)
	return port
}

// join has ports try to join groups, as their kernels would.
func (r *rig) join(ports []*memsa.Port, groups ...sa.PKey) {
	for _, port := range ports {
		for _, pkey := range groups {
			record := sa.Member{MGID: mcast.BroadcastMGID(pkey), PortGID: sa.NewGID(0xfe80<<48, port.GUID()), JoinState: sa.FullMember}
			request := sa.Message{Method: sa.MethodSet, Attribute: sa.AttrMember, Mask: sa.MaskMGID | sa.MaskPortGID | sa.MaskJoinState, Data: record.Encode()}
			memsa.Exchange{From: port, To: sa.Address{LID: 1}, Request: request}.Serve() // the report tells what came of it
		}
	}
}

var (
	joined = []sa.PKey{sa.DefaultPKey}
	both   = []sa.PKey{sa.DefaultPKey, storage}
)

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) look(o Options) *Report {
	r.Helper()
	return look(r.T, r.first, config.Default(), o)
}

func look(t *testing.T, host agent.Host, cfg *config.Config, o Options) *Report {
	t.Helper()
	return judge(t, read(t, host, cfg, live.Options{Needs: o.Needs}), o)
}

func read(t *testing.T, host agent.Host, cfg *config.Config, needs live.Options) *subnet.Snapshot {
	t.Helper()
	from, err := query.Choose(host, cfg, mcast.PortID{}, 0)
	if err != nil {
		t.Fatal(err)
	}
	s, err := live.Read(t.Context(), from, cfg, needs)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func judge(t *testing.T, s *subnet.Snapshot, o Options) *Report {
	t.Helper()
	report, err := Judge(subnet.NewModel(s), o)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range report.Partitions {
		if p.In != nil && *p.In+len(p.Out)+len(p.Unknown) != *p.Members {
			t.Errorf("%s has lost count: %s", p.PKey, outline(report))
		}
	}
	return report
}

func nodes(text string) Patterns {
	pattern, err := ParsePattern(text)
	if err != nil {
		panic(err)
	}
	return Patterns{pattern}
}

func expectFile(t *testing.T, content string) *expectfile.File {
	file, err := expectfile.Parse("expect.toml", strings.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// hostList is the list of a fabric that stays as it is for the second look.
func hostList(r *Report) (string, []string) {
	list, _ := r.HostList(func() (*Report, error) { return r, nil })
	return list.Hosts, list.Remarks
}

// outline gives the verdicts without the prose: "0xffff 2/4 node3:port_too_slow node4:?".
func outline(r *Report) string {
	var words []string
	for _, p := range r.Partitions {
		words = append(words, p.PKey)
		if p.In != nil {
			words = append(words, fmt.Sprintf("%d/%d", *p.In, *p.Members))
		}
		for _, port := range p.Out {
			words = append(words, port.Host+":"+string(port.Reason))
		}
		for _, port := range p.Unknown {
			words = append(words, port.Host+":?")
		}
	}
	return strings.Join(words, " ")
}

// want requires a severity, an outline unless it is empty, and phrases of the text.
func want(t *testing.T, r *Report, severity finding.Severity, verdicts string, phrases ...string) {
	t.Helper()
	var b strings.Builder
	if err := r.WriteText(&b); err != nil {
		t.Fatal(err)
	}
	if got := outline(r); r.Severity != severity || verdicts != "" && got != verdicts {
		t.Errorf("got %v and %q, want %v and %q, in:\n%s", r.Severity, got, severity, verdicts, &b)
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(b.String()), " "), phrase) {
			t.Errorf("%q is not in:\n%s", phrase, &b)
		}
	}
}
