package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/check/screen"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/judge/reach"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See check, reach and fabric at work on a simulated fabric",
		Long: `Demo runs the real agent on four simulated hosts, breaks a few things, and finds
them. Then it finds the odd hosts of a simulated job. It needs no hardware and
no privileges, opens no socket, and ends by itself.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
			d := &demo{ctx: ctx, out: cmd.OutOrStdout(), fabric: memsa.New()}
			defer d.running.Wait()
			defer cancel()
			return d.tell()
		},
	}
}

const demoMinimum rate.Rate = 7 // the InfiniBand rate code for 40 Gb/s

var (
	demoLink    = rate.Link{Width: 4, Speed: rate.QDR}
	demoBadLink = rate.Link{Width: 1, Speed: rate.QDR}
)

type demo struct {
	ctx     context.Context
	out     io.Writer
	fabric  *memsa.Fabric
	hosts   int
	running sync.WaitGroup
}

type demoHost struct {
	name    string
	machine *memsa.IPHost
	port    *memsa.Port
	agent   *agent.Agent
}

func (d *demo) tell() error {
	d.fabric.StartSM(1)
	d.say("", "Four simulated hosts run the agent. The subnet manager made no broadcast group, and Linux cannot, "+
		"so the first agent creates it.")
	node1 := d.boot()
	node2 := d.boot()
	node3 := d.boot()
	node4 := d.boot()
	before, err := d.snapshot(node1)
	if err != nil {
		return err
	}

	d.say("1. ", "Does IP work here? On node2 it does. Then its cable goes bad, of which Linux would only log "+
		`"status -22".`)
	d.check(node2)
	node2.port.Train(demoBadLink)
	d.await(node2, mcast.PortTooSlow)
	d.check(node2)

	d.say("2. ", "Why can A not reach B? A change of the partition has left node3 and node4 limited members. "+
		"Any host can ask.")
	node3.port.SetPKeys(sa.DefaultPKey.Base())
	node4.port.SetPKeys(sa.DefaultPKey.Base())
	if err := d.reach(node1, node3, node4); err != nil {
		return err
	}
	node3.port.SetPKeys(sa.DefaultPKey)

	d.say("3. ", "Who is out, and what has vanished? The change is undone, but now node4 has lost power.")
	node4.port.Train(rate.Link{})
	if err := d.compare(node1, before); err != nil {
		return err
	}

	fmt.Fprintln(d.out)
	d.say("4. ", "Why does a job hang at its start? This is another cluster. "+
		"The job has 32 hosts, with eight rails each.")
	return d.checkJob()
}

func (d *demo) say(number, words string) {
	fmt.Fprintln(d.out, text.Wrap(words, number, strings.Repeat(" ", len(number)), page.Columns))
}

// boot adds a simulated host to the demo's fabric, starts an agent on it, and waits until its port has joined the
// broadcast group.
func (d *demo) boot() demoHost {
	cfg := config.Default()
	cfg.Policy.MinRate = demoMinimum
	cfg.Spread = 0
	d.hosts++
	h := demoHost{name: fmt.Sprint("node", d.hosts), machine: d.fabric.AddHost().WithIP()}
	h.port = h.machine.AddPort(demoLink)
	h.port.AddInterface("ib0", sa.DefaultPKey)
	h.machine.SetAddresses("ib0", fmt.Sprintf("192.0.2.%d/24", d.hosts))
	h.agent = agent.New(cfg, agent.Options{Host: h.machine, Version: buildVersion()})
	d.running.Go(func() { h.agent.Run(d.ctx) })
	d.await(h, mcast.OK)
	return h
}

// await waits until the agent of host h gives the reason want for its only group, or until the demo's time is up.
func (d *demo) await(h demoHost, want mcast.Reason) {
	for d.ctx.Err() == nil {
		if s := h.agent.Snapshot(); len(s.Groups) == 1 && s.Groups[0].Reason == want {
			return
		}
		select {
		case <-h.agent.Changed():
		case <-d.ctx.Done():
		}
	}
}

func (d *demo) check(h demoHost) {
	report := screen.Render(h.agent.Check(d.ctx), time.Now(), wantsColour(d.out))
	fmt.Fprintf(d.out, "%s$ ipoib-agent check\n%s\n", h.name, report)
}

func (d *demo) reach(h, from, to demoHost) error {
	machine := trace.Machine{Host: h.machine, Config: config.Default()}
	views, err := machine.Pair(d.ctx, pair.Question{From: pair.Name{Host: from.name}, To: pair.Name{Host: to.name}})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "%s$ ipoib-agent reach %s %s\n", h.name, from.name, to.name)
	defer fmt.Fprintln(d.out)
	return reach.Judge(views).WriteText(d.out)
}

func (d *demo) compare(h demoHost, before *subnet.Snapshot) error {
	now, err := d.snapshot(h)
	if err != nil {
		return err
	}
	report, err := audit.Judge(subnet.NewModel(now), audit.Options{Since: subnet.NewModel(before)})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "%s$ ipoib-agent fabric --since yesterday.json\n", h.name)
	return report.WriteText(d.out)
}

func (d *demo) snapshot(h demoHost) (*subnet.Snapshot, error) {
	from, err := query.Choose(h.machine, config.Default(), mcast.PortID{}, 0)
	if err != nil {
		return nil, err
	}
	return live.Read(d.ctx, from, config.Default(), live.Options{})
}
