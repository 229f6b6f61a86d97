package deploy_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	prom "github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/host"
	"ipoib-agent/internal/host/hold"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

// A fleet is real agents on an in-process fabric, in virtual time. It keeps
// their metrics, as scraped once a minute.
type fleet struct {
	*testing.T
	*memsa.Fabric
	*recording
	nodes       []*node
	servers     int // how many hosts have no agent
	failAudits  atomic.Bool
	minutesLeft int // after the event
}

// A node is a host with an agent. Its hooks add the faults that memsa does not have.
type node struct {
	*memsa.IPHost
	fleet   *fleet
	name    string
	port    *memsa.Port // the first, which has ib0
	agent   *agent.Agent
	watcher *watch.Watcher // nil on most
	labels  string         // of the scrape target

	mu    sync.Mutex
	hooks hooks
}

type hooks struct {
	port      func(*mcast.Port)
	inventory func(*host.Inventory)
	pcie      []host.Hop
	peers     map[int]mcast.Peers
	dial      error
	dead      bool // the agent answers no scrape
}

const ib0 = 1 // its index

// simulate starts a healthy fleet: n1 to n3 are EDR hosts, n4 and n5 are HDR
// hosts, and the SM makes a group of 40 Gb/s. The event gets n1 as n[1]. After
// it, by default, enough time passes for an alert that waits 15 minutes.
func simulate(t *testing.T, event func(f *fleet, n []*node)) *recording {
	prometheus(t) // under -short, skip before the work
	f := &fleet{recording: newRecording(), minutesLeft: 18}
	synctest.Test(t, func(t *testing.T) {
		f.T, f.Fabric = t, memsa.New()
		f.restartSM(40)
		n := slices.Concat([]*node{nil}, f.bootMany(3, "4xEDR", ""), f.bootMany(2, "4xHDR", ""))
		f.wait(3)
		event(f, n)
		f.wait(f.minutesLeft)
	})
	return f.recording
}

func (f *fleet) link(name string) rate.Link {
	link, err := rate.ParseLink(name)
	if err != nil {
		f.Fatal(err)
	}
	return link
}

func (f *fleet) config(source string) *config.Config {
	cfg, err := config.Parse("config.toml", strings.NewReader(source))
	if err != nil {
		f.Fatal(err)
	}
	return cfg
}

// restartSM gives the default partition a group of that many Gb/s, or none with 0.
func (f *fleet) restartSM(gbps float64) {
	r, _ := rate.FromGbps(gbps)
	f.Configure(sa.DefaultPKey, r)
	f.StartSM(1)
}

// boot adds a host whose ib0 is up. The hosts are called n1, n2 and so on.
func (f *fleet) boot(link, config string, prepare ...func(*node)) *node {
	n := &node{IPHost: f.AddHost().WithIP(), fleet: f, name: fmt.Sprintf("n%d", len(f.nodes)+1)}
	n.SetName(n.name)
	n.labels = targetLabels(n.name + ":19315")
	n.port = n.AddPort(f.link(link))
	n.port.AddInterface("ib0", sa.DefaultPKey)
	n.SetAddresses("ib0", fmt.Sprintf("10.1.0.%d/16", len(f.nodes)+1))
	for _, step := range prepare {
		step(n)
	}
	n.agent = agent.New(f.config(config), agent.Options{Host: n, Holds: hold.New(f.TempDir(), n.Host), Seed: uint64(len(f.nodes) + 1)})
	f.run(n.agent.Run)
	f.nodes = append(f.nodes, n)
	return n
}

func targetLabels(instance string) string {
	return fmt.Sprintf(`job="ipoib-agent",instance=%q`, instance)
}

// run runs a daemon's loop until the test ends.
func (f *fleet) run(loop func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	f.Cleanup(func() {
		stop()
		running.Wait()
	})
}

func (f *fleet) bootMany(count int, link, config string, prepare ...func(*node)) (all []*node) {
	for range count {
		all = append(all, f.boot(link, config, prepare...))
	}
	return all
}

// wait lets minutes pass.
func (f *fleet) wait(minutes int) {
	for range minutes {
		time.Sleep(time.Minute)
		for _, n := range f.nodes {
			f.scrape(n)
		}
		f.minutes++
	}
}

func (f *fleet) scrape(n *node) {
	if n.hooked().dead {
		f.keep("up{"+n.labels+"}", "0")
		return
	}
	gatherers := prom.Gatherers{n.agent.Metrics()}
	if n.watcher != nil {
		gatherers = append(gatherers, n.watcher.Metrics())
	}
	page := httptest.NewRecorder()
	promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	f.keepPage(f.T, n.labels, page.Body.String(), time.Now())
}

func (n *node) hook(h hooks) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hooks = h
}

func (n *node) hooked() hooks {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.hooks
}

func (n *node) Port(id mcast.PortID) mcast.Port {
	port := n.Host.Port(id)
	if edit := n.hooked().port; edit != nil {
		edit(&port)
	}
	return port
}

func (n *node) Scan(watches func(string) bool) host.Inventory {
	inventory := n.IPHost.Scan(watches)
	if edit := n.hooked().inventory; edit != nil {
		edit(&inventory)
	}
	return inventory
}

func (n *node) Inspect(id mcast.PortID, wanted []sa.PKey) host.Detail {
	detail := n.Host.Inspect(id, wanted)
	detail.PCIe = n.hooked().pcie
	detail.Peers = n.hooked().peers
	return detail
}

func (n *node) Dial(id mcast.PortID) (sa.Transport, error) {
	if err := n.hooked().dial; err != nil {
		return nil, err
	}
	return n.Host.Dial(id)
}

func (n *node) unplug() { n.port.Train(rate.Link{}) }

func (n *node) lowerIB0() {
	if err := n.SetUp(ib0, 0, false); err != nil {
		n.fleet.Fatal(err)
	}
}

// useOnlyRDMA leaves the host with an interface that is down, and has no address.
func (n *node) useOnlyRDMA() {
	n.lowerIB0()
	n.loseAddress()
}

func (n *node) replug() { n.port.Train(n.fleet.link("4xEDR")) }

func (n *node) killAgent() { n.hook(hooks{dead: true}) }

// addStorage gives the port a second partition, and an interface in it.
func (n *node) addStorage() {
	n.port.SetPKeys(sa.DefaultPKey, 0x8010)
	n.port.AddInterface("ib0.8010", 0x8010)
}

// addIB1 gives the host a second adapter, whose interface is up.
func (n *node) addIB1(link rate.Link) { n.AddPort(link).AddInterface("ib1", sa.DefaultPKey) }

// bond moves the host's address to a bond of ib0 and a new ib1.
func (n *node) bond() {
	n.addIB1(n.fleet.link("4xEDR"))
	n.AddBond("bond0", "ib0", "ib1")
	n.loseAddress()
	n.SetAddresses("bond0", "10.1.1.1/16")
}

func (n *node) loseAddress() { n.SetAddresses("ib0") }

// powerOff ends the host's link and its scrapes.
func (n *node) powerOff() {
	n.unplug()
	n.killAgent()
}

func (n *node) limit() { n.port.SetPKeys(sa.DefaultPKey.Base()) }

// limitAndFail makes the port a limited member, whose neighbours do not answer.
func (n *node) limitAndFail() {
	n.limit()
	n.hook(hooks{peers: map[int]mcast.Peers{ib0: {Silent: 1}}})
}

// editLink changes what the agent reads of an interface's IP layer.
func (n *node) editLink(name string, edit func(*host.Link)) {
	n.hook(hooks{inventory: func(inventory *host.Inventory) {
		link := inventory.Network.Links[name]
		edit(&link)
		inventory.Network.Links[name] = link
	}})
}

// editInterfaces changes what the agent reads of each interface.
func (n *node) editInterfaces(edit func(*host.Interface)) {
	n.hook(hooks{inventory: func(inventory *host.Inventory) {
		for i := range inventory.Interfaces {
			edit(&inventory.Interfaces[i])
		}
	}})
}
