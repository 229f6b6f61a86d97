package reach

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/internal/sim/ibsim"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const saKey = 0x5eed

// A cluster is a random fabric under a real OpenSM, with what each port has found
// out by itself. Its first host is a full member of every partition.
type cluster struct {
	*testing.T
	*lab.Fabric
	random *rand.Rand
	nodes  []*node
	pkeys  []sa.PKey
	groups map[sa.PKey]sa.Member
}

type pathQuestion struct {
	to   sa.GUID
	pkey sa.PKey
}

// A node is an adapter with one port.
type node struct {
	name, host, link string
	guid             sa.GUID
	lid              uint16

	pkeys []sa.PKey
	joins map[sa.PKey]mcast.Reason
	paths map[pathQuestion]record.Path
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newCluster(t *testing.T, seed uint64) *cluster {
	c := &cluster{T: t, random: rand.New(rand.NewPCG(seed, 22)), pkeys: []sa.PKey{sa.DefaultPKey, 0x8001, 0x8010, 0x8100}, groups: map[sa.PKey]sa.Member{}}
	for h := range 8 {
		for adapter := range oneOf(c.random, 1, 1, 1, 2) {
			n := &node{host: fmt.Sprint("h", h), link: oneOf(c.random, "4xEDR", "4xEDR", "4xEDR", "4xFDR", "4xQDR", "4xDDR"), guid: sa.GUID(len(c.nodes)+1)<<12 + 1}
			n.name = fmt.Sprintf("%s-%d", n.host, adapter)
			c.nodes = append(c.nodes, n)
		}
	}
	var conf string
	for _, pkey := range c.pkeys {
		conf += c.randomRule(pkey)
	}
	t.Log(conf)
	c.Fabric = lab.Start(t, lab.Spec{Net: c.fatTree(), Partitions: conf, Options: fmt.Sprintf("lmc %d\nsa_key %#x", c.random.IntN(3), saKey)})
	for _, n := range c.nodes {
		c.explore(n)
	}
	return c
}

// fatTree has three leaves and two spines, so that the SM has a choice of ways.
func (c *cluster) fatTree() string {
	const cable = "[%d]\t%q[%d]\t# lid 0 lmc 0 \"peer\" lid 0 %s\n"
	var adapters string
	var leaves [3]string
	var spines [2]string
	for leaf := range leaves {
		for spine := range spines {
			link := oneOf(c.random, "4xEDR", "4xQDR")
			leaves[leaf] += fmt.Sprintf(cable, spine+1, fmt.Sprint("spine", spine), leaf+1, link)
			spines[spine] += fmt.Sprintf(cable, leaf+1, fmt.Sprint("leaf", leaf), spine+1, link)
		}
	}
	for i, n := range append(slices.Clone(c.nodes), &node{name: "sm", host: "sm", link: "4xEDR", guid: 0xa0001}) {
		leaf := c.random.IntN(len(leaves))
		leaves[leaf] += fmt.Sprintf(cable, i+3, n.name, 1, n.link)
		adapters += fmt.Sprintf("\ncaguid=%v\nHca 1 %q # \"%s mlx5_%d\"\n"+cable, n.guid-1, n.name, n.host, i, 1, fmt.Sprint("leaf", leaf), i+3, n.link)
	}
	var net string
	for i, cables := range spines {
		net += fmt.Sprintf("\nSwitch 3 \"spine%d\"\n%s", i, cables)
	}
	for i, cables := range leaves {
		net += fmt.Sprintf("\nSwitch 24 \"leaf%d\"\n%s", i, cables)
	}
	return net + adapters
}

func (c *cluster) randomRule(pkey sa.PKey) string {
	rule := fmt.Sprintf("p%x=%v", uint16(pkey), pkey.Base())
	if c.random.IntN(5) > 0 {
		c.groups[pkey] = sa.Member{Rate: oneOf[rate.Rate](c.random, 3, 7, 7, 12), MTU: oneOf[sa.MTU](c.random, 3, 4, 4, 4, 4, 5)}
		rule += fmt.Sprintf(",ipoib,rate=%d,mtu=%d", c.groups[pkey].Rate, c.groups[pkey].MTU)
	}
	rule += " : " + c.nodes[0].guid.String() + "=full"
	if pkey == sa.DefaultPKey {
		rule += ", ALL_SWITCHES=full, SELF=full"
	}
	for _, n := range c.nodes[1:] {
		if pkey == sa.DefaultPKey || c.random.IntN(3) > 0 {
			rule += fmt.Sprintf(", %v=%s", n.guid, oneOf(c.random, "full", "limited"))
		}
	}
	return rule + ";\n"
}

// explore has a port read its P_Keys, try each group and ask for each of its paths.
func (c *cluster) explore(n *node) {
	attached, err := ibsim.Attach(c.Socket, n.name)
	must(c, err)
	n.pkeys, err = attached.PKeys()
	must(c, errors.Join(err, attached.Close()))

	client := c.Dial(n.name)
	defer client.Close()
	n.lid, n.joins, n.paths = client.Port.LID, map[sa.PKey]mcast.Reason{}, map[pathQuestion]record.Path{}
	for _, pkey := range c.pkeys {
		_, err := client.Set(c.Context(), client.Call, client.JoinRecord(n.guid, pkey), lab.JoinMask)
		switch {
		case err == nil && c.random.IntN(4) == 0:
			c.Leave(n.name, pkey)
			n.joins[pkey] = "not_joined"
		case err == nil:
			n.joins[pkey] = "ok"
		case errors.Is(err, sa.StatusInsufficient):
			n.joins[pkey] = "no_group"
		case !errors.Is(err, sa.StatusInvalid):
			c.Fatal(err)
		case client.Port.Link.Rate().Below(c.groups[pkey].Rate):
			n.joins[pkey] = "port_too_slow"
		default:
			n.joins[pkey] = "mtu_too_small"
		}
		for _, other := range c.nodes {
			paths := record.Paths(record.Path{From: client.Port.GID, To: sa.NewGID(client.Port.GID.Prefix(), other.guid), PKey: pkey})
			found, err := client.Record(c.Context(), client.Call, paths.Query)
			if !errors.Is(err, sa.StatusNoRecords) {
				must(c, err)
				n.paths[pathQuestion{to: other.guid, pkey: pkey}] = paths.Decode(found)
			}
		}
	}
}

func (n *node) isFull(pkey sa.PKey) bool { return slices.Contains(n.pkeys, pkey) }
func (n *node) isIn(pkey sa.PKey) bool {
	return n.isFull(pkey) || slices.Contains(n.pkeys, pkey.Base())
}

func (n *node) hasPath(to *node, pkey sa.PKey) bool {
	_, found := n.paths[pathQuestion{to: to.guid, pkey: pkey}]
	return found
}

// causes returns what two ports have met in a partition: "ok", or the faults of the first layer that fails.
func causes(a, b *node, pkey sa.PKey) []mcast.Reason {
	switch faults := slices.DeleteFunc([]mcast.Reason{a.joins[pkey], b.joins[pkey]}, func(r mcast.Reason) bool { return r == "ok" }); {
	case !a.isIn(pkey) || !b.isIn(pkey):
		return []mcast.Reason{"no_shared_partition"}
	case !a.hasPath(b, pkey):
		return []mcast.Reason{"both_limited"}
	case len(faults) > 0:
		return faults
	}
	return []mcast.Reason{"ok"}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// A dialect is how an SA, or a driver, differs from OpenSM. It may change a request,
// and reports whether that gets through.
type dialect func(request sa.Message, key []byte) bool

var dialects = map[string]dialect{
	"OpenSM": func(sa.Message, []byte) bool { return true },
	"mlx4": func(m sa.Message, _ []byte) bool {
		return m.Method != sa.MethodGet || m.Attribute != sa.AttrMember
	},
	"opafm": func(_ sa.Message, key []byte) bool {
		binary.BigEndian.PutUint64(key, saKey)
		return true
	},
	"enhanced trust": func(m sa.Message, key []byte) bool {
		return binary.BigEndian.Uint64(key) == saKey || m.Method == sa.MethodGet && m.Attribute != sa.AttrPortInfo
	},
}

// A filter stands between a host and OpenSM.
type filter struct {
	query.Host
	sa.Transport
	passes   dialect
	requests atomic.Int64
	changes  atomic.Bool
}

func (f *filter) Dial(id mcast.PortID) (_ sa.Transport, err error) {
	f.Transport, err = f.Host.Dial(id)
	return f, err
}

// Send addresses to nobody what does not get through. It then fails without a wait.
func (f *filter) Send(to sa.Address, mad *sa.MAD, timeout time.Duration) error {
	request, err := sa.Decode(mad[:])
	if f.requests.Add(1); request.Method != sa.MethodGet && request.Method != sa.MethodGetTable {
		f.changes.Store(true)
	}
	copied := *mad
	if !f.passes(request, copied[36:44]) {
		to.LID = 0xbfff
	}
	return cmp.Or(err, f.Transport.Send(to, &copied, timeout))
}

// A view is how a question is put.
type view struct {
	node, dialect string
	keyed         bool
}

// ask returns the verdict of one node, and how many requests that took.
func ask(tb testing.TB, f *lab.Fabric, v view, q pair.Question) (*Report, int) {
	tb.Helper()
	attached, err := ibsim.Attach(f.Socket, v.node)
	must(tb, err)
	defer attached.Close()
	cfg, host := config.Default(), &filter{Host: ibsim.Host{Node: attached}, passes: dialects[cmp.Or(v.dialect, "OpenSM")]}
	if cfg.SATimeout = 10 * time.Second; v.keyed {
		cfg.SAKeyFile = keyFile(tb)
	}
	views, err := trace.Machine{Host: host, Config: cfg}.Pair(tb.Context(), q)
	must(tb, err)
	if host.changes.Load() {
		tb.Error("a request was not one that only reads")
	}
	return Judge(views), int(host.requests.Load())
}

func textOf(tb testing.TB, r *Report) string {
	var b strings.Builder
	must(tb, r.WriteText(&b))
	return b.String()
}

// want requires a reason, a severity and some phrases, however the lines are wrapped.
func want(tb testing.TB, r *Report, verdict string, phrases ...string) {
	tb.Helper()
	all := strings.Join(strings.Fields(textOf(tb, r)), " ")
	if got := fmt.Sprint(r.Severity, " ", r.Reason); got != verdict || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(all, p) }) {
		tb.Errorf("want %s and %q; got %s in:\n%s", verdict, phrases, got, textOf(tb, r))
	} else if testing.Verbose() {
		tb.Log(textOf(tb, r))
	}
}

func keyFile(tb testing.TB) string {
	path := filepath.Join(tb.TempDir(), "sa.key")
	must(tb, os.WriteFile(path, fmt.Appendf(nil, "%#x\n", saKey), 0o600))
	return path
}
