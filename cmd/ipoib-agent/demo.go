package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/audit"
	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/plan"
	"ipoib-agent/internal/query"
	"ipoib-agent/internal/screen"
	"ipoib-agent/internal/sim/memsa"
	"ipoib-agent/internal/subnet/live"
	"ipoib-agent/internal/text"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch the agent at work on a fabric inside this process",
		Long: `Demo runs the real agent on three simulated hosts. It needs no hardware and no
privileges, opens no socket, and ends by itself.`,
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

const demoMinimum rate.Rate = 7 // 40 Gb/s

type demo struct {
	ctx     context.Context
	out     io.Writer
	fabric  *memsa.Fabric
	running sync.WaitGroup
}

type demoHost struct {
	name    string
	machine *memsa.Host
	port    *memsa.Port
	agent   *agent.Agent
}

func (d *demo) tell() error {
	edr, qdr := rate.Link{Width: 4, Speed: rate.EDR}, rate.Link{Width: 4, Speed: rate.QDR}
	d.fabric.StartSM(1)
	fmt.Fprintln(d.out, text.Wrap("Three simulated hosts run the agent with min_group_rate = 40. The subnet manager "+
		"made no broadcast group, and Linux cannot, so without the agent none has carrier.", "", "", 80))

	d.say("1. node1 starts. It creates the group at the minimum, not at its own 100 Gb/s.")
	node1 := d.boot("node1", edr)
	d.show(node1, mcast.Create)

	d.say("2. node2 is slower, yet fast enough. It joins.")
	d.show(d.boot("node2", qdr), mcast.Join)

	d.say("3. node3 has a bad cable. Linux would only log \"status -22\".")
	node3 := d.boot("node3", rate.Link{Width: 1, Speed: rate.QDR})
	d.show(node3, mcast.Refuse)

	d.say("4. From any one host, `fabric` shows who is out on the whole fabric, and where the cable is.")
	if err := d.survey(node1); err != nil {
		return err
	}

	d.say("5. The cable is replaced, and node3 recovers by itself.")
	node3.port.Train(qdr)
	d.show(node3, mcast.Join)

	d.say("6. The first hint said how to make the group permanent. `plan` works out that edit, and keeps the rest of the file.")
	if err := d.edit(); err != nil {
		return err
	}

	d.say("7. Prometheus has seen all of it.")
	return d.scrape(node3)
}

func (d *demo) say(words string) { fmt.Fprintln(d.out, text.Wrap(words, "", "   ", 80)) }

func (d *demo) boot(name string, link rate.Link) demoHost {
	cfg := config.Default()
	cfg.Policy.MinRate = demoMinimum
	cfg.Spread = 0
	machine := d.fabric.AddHost()
	h := demoHost{name, machine, machine.AddPort(link), agent.New(cfg, agent.Options{Host: machine, Version: buildVersion()})}
	h.port.AddInterface("ib0", sa.DefaultPKey)
	d.running.Go(func() { h.agent.Run(d.ctx) })
	return h
}

// show waits for a host to come to a decision, and prints its status.
func (d *demo) show(h demoHost, want mcast.Action) {
	for d.ctx.Err() == nil {
		if s := h.agent.Snapshot(); len(s.Groups) == 1 && s.Groups[0].Action == want {
			fmt.Fprintf(d.out, "%s$ ipoib-agent status\n%s\n", h.name, screen.Render(s, time.Now(), wantsColour(d.out)))
			return
		}
		select {
		case <-h.agent.Changed():
		case <-d.ctx.Done():
		}
	}
}

func (d *demo) survey(h demoHost) error {
	from, err := query.Choose(h.machine, config.Default(), mcast.PortID{}, 0)
	if err != nil {
		return err
	}
	conn, err := query.Dial(from, config.Default())
	if err != nil {
		return err
	}
	defer conn.Close()
	snapshot, err := live.Read(d.ctx, conn, live.Options{})
	if err != nil {
		return err
	}
	report, err := audit.Judge(snapshot, audit.Options{})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "%s$ ipoib-agent fabric\n", h.name)
	defer fmt.Fprintln(d.out)
	return report.WriteText(d.out)
}

// edit runs the command of the first hint on the simulated subnet manager's file.
func (d *demo) edit() error {
	const path, rules = "/etc/opensm/partitions.conf", "# All hosts\nDefault=0x7fff,indx0 : ALL=full;\n"
	file, err := partitions.Parse(path, strings.NewReader(rules))
	if err != nil {
		return err
	}
	change := partitions.Change{PKey: sa.DefaultPKey, IPoIB: true, Rate: demoMinimum}
	p, err := plan.New(nil, file, plan.Options{Change: change})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "sm$ ipoib-agent plan --partitions %s --pkey %v --ipoib --rate %g --diff\n", path, change.PKey, change.Rate.Gbps())
	diff, err := p.Diff(d.out)
	fmt.Fprintln(d.out, diff)
	return err
}

func (d *demo) scrape(h demoHost) error {
	families, err := h.agent.Metrics().Gather()
	if err != nil {
		return err
	}
	telling := []string{"decision", "decisions_total", "group_member", "group_rate_bytes_per_second", "port_rate_bytes_per_second"}
	fmt.Fprintf(d.out, "%s$ curl localhost:19315/metrics    # some of them\n", h.name)
	for _, family := range families {
		if family.Help = nil; slices.Contains(telling, strings.TrimPrefix(family.GetName(), "ipoib_agent_")) {
			if _, err := expfmt.MetricFamilyToText(d.out, family); err != nil {
				return err
			}
		}
	}
	return d.ctx.Err()
}
