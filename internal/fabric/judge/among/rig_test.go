package among

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const (
	saKey = 0x5eed

	storage sa.PKey = 0x8030
	tenantA sa.PKey = 0x8021
	tenantB sa.PKey = 0x8022
)

// Hosts are limited members of the default partition, as NVIDIA advises for tenants. The
// asker, "mgmt", is a full member of every partition.
const closedDefault = "Default=0x7fff : ALL=limited, ALL_SWITCHES=full, SELF=full, %v=full;\n"

// A site is a cluster under a real OpenSM.
type site struct {
	testing.TB
	*lab.Fabric
	cluster *lab.Cluster
}

func start(tb testing.TB, cluster *lab.Cluster, partitions string, options ...string) site {
	if testing.Short() {
		tb.Skip("needs OpenSM")
	}
	options = append(options, fmt.Sprintf("sa_key %#x", saKey))
	return site{tb, lab.Start(tb, lab.Spec{Net: cluster.Net(), Partitions: partitions, Options: strings.Join(options, "\n")}), cluster}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func gpus(first, last int) []string {
	var hosts []string
	for n := first; n <= last; n++ {
		hosts = append(hosts, lab.GPU(n))
	}
	return hosts
}

// rule writes a partition of which mgmt is a full member too.
func rule(c *lab.Cluster, pkey sa.PKey, flags string, full, limited []*lab.Adapter) string {
	members := lab.Members(append(c.AdaptersOf("mgmt"), full...), "full")
	if len(limited) > 0 {
		members += ", " + lab.Members(limited, "limited")
	}
	return fmt.Sprintf("p%x=%v%s : %s;\n", uint16(pkey), pkey.Base(), flags, members)
}

func defaultRule(c *lab.Cluster) string {
	return fmt.Sprintf(closedDefault, c.Adapter("mgmt", 0).GUID())
}

func without(adapters []*lab.Adapter, unwanted ...*lab.Adapter) []*lab.Adapter {
	return slices.DeleteFunc(slices.Clone(adapters), func(a *lab.Adapter) bool { return slices.Contains(unwanted, a) })
}

// A counter stands between a host and OpenSM.
type counter struct {
	query.Host
	sa.Transport
	requests atomic.Int64
	changes  atomic.Bool
	passes   int64 // so many requests get through; 0 stands for all
}

func (c *counter) Dial(id mcast.PortID) (_ sa.Transport, err error) {
	c.Transport, err = c.Host.Dial(id)
	return c, err
}

// Send addresses to nobody what does not get through. It then fails without a wait.
func (c *counter) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	request, err := sa.Decode(mad[:])
	if err != nil {
		return err
	}
	if request.Method != sa.MethodGet && request.Method != sa.MethodGetTable {
		c.changes.Store(true)
	}
	if c.requests.Add(1) > c.passes && c.passes > 0 {
		to.LID = 0xbfff
	}
	return c.Transport.Send(to, mad, timeout)
}

// A view is how a question is put.
type view struct {
	node    string // by default mgmt's adapter
	keyed   bool
	answers int // after so many, the SA falls silent; 0 stands for never
}

// A result is a report, with what it cost.
type result struct {
	*Report
	requests int
	logged   string
}

func (s site) ask(v view, hosts string, q Question) result {
	s.Helper()
	if v.node == "" {
		v.node = "mgmt-0"
	}
	node, err := ibsim.Attach(s.Socket, v.node)
	must(s, err)
	defer node.Close()
	q.Hosts, err = expectfile.ParsePorts(hosts)
	must(s, err)
	cfg := config.Default()
	cfg.SATimeout = 10 * time.Second
	if v.keyed {
		cfg.SAKeyFile = filepath.Join(s.TempDir(), "sa.key")
		must(s, os.WriteFile(cfg.SAKeyFile, fmt.Appendf(nil, "%#x\n", saKey), 0o600))
	}
	host := &counter{Host: ibsim.Host{Node: node}, passes: int64(v.answers)}
	before := len(s.SM.Log())
	question := trace.SetQuestion{Find: q.Find, Needs: q.Needs, PKey: q.PKey, RDMA: q.RDMA}
	facts, err := trace.Machine{Host: host, Config: cfg}.Set(s.Context(), question)
	must(s, err)
	if host.changes.Load() {
		s.Error("a request was not one that only reads")
	}
	return result{Judge(facts, &q), int(host.requests.Load()), s.SM.Log()[before:]}
}

func (r result) text(tb testing.TB) string {
	var b strings.Builder
	must(tb, r.WriteText(&b))
	return b.String()
}

// faults returns words such as "gpu001 mlx5_0 not_joined", in order.
func (r result) faults() []string {
	var words []string
	for _, f := range r.Faults {
		words = append(words, strings.Join(strings.Fields(f.Host+" "+f.Adapter+" "+f.Reason), " "))
	}
	slices.Sort(words)
	return words
}

// want requires a severity, exactly some faults, and some phrases, however the lines are wrapped.
func (s site) want(r result, severity, faults string, phrases ...string) {
	s.Helper()
	all := strings.Join(strings.Fields(r.text(s)), " ")
	lacks := func(phrase string) bool { return !strings.Contains(all, phrase) }
	got := strings.Join(r.faults(), ", ")
	if r.Severity.String() != severity || got != faults || slices.ContainsFunc(phrases, lacks) || lacks("no traffic was sent") {
		s.Errorf("want %s with the faults %q, and %q; got %q in:\n%s", severity, faults, phrases, got, r.text(s))
	} else if testing.Verbose() {
		s.Log("\n" + r.text(s))
	}
	if severity == "OK" && r.logged != "" {
		s.Errorf("about a healthy set, OpenSM logged:\n%s", r.logged)
	}
}

// wantAlways asks without the key and with it.
func (s site) wantAlways(hosts string, q Question, severity, faults string, phrases ...string) {
	s.Helper()
	for _, keyed := range []bool{false, true} {
		s.want(s.ask(view{keyed: keyed}, hosts, q), severity, faults, phrases...)
	}
}
