package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/base/page"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/among"
	"ipoib-agent/internal/fabric/judge/reach"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host/probe"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

type reachFlags struct {
	file configFile
	host hostFlags
	site siteFlags
	port mcast.PortID

	among, pkey, since   string
	rdma, hostlist, json bool
}

func reachCommand() *cobra.Command {
	var f reachFlags
	cmd := &cobra.Command{
		Use:   "reach {[FROM] TO | --among HOSTS}",
		Short: "Show why one host cannot reach another, or which host of a job is odd",
		Long: `Reach checks, layer by layer, whether two hosts can talk over IPoIB. It stops at
the first layer that fails, and says which end is at fault and what to do.

Each end is HOST, HOST:ADAPTER or a port GUID, and TO may be an IP address. FROM
is this host unless given. From this host to an address on IPoIB, or to a name
that has one, it also sends a few pings.

With --among, it checks whether all of some hosts can talk to each other, on
every rail, and names the odd ones. That sends no traffic.

It changes nothing. Run it as root.

Exit codes:
  0  reachable
  1  reachable, but something was found, such as a rail that does not work
  2  not reachable
  3  it cannot be told from here, or bad usage`,
		Example: `  ipoib-agent reach oss01
  ipoib-agent reach 192.0.2.7
  ipoib-agent reach gpu017:mlx5_0 oss01 --pkey 0x8010
  ipoib-agent reach oss01 --since yesterday.json
  ipoib-agent reach --among "$SLURM_JOB_NODELIST"
  ipoib-agent reach --among 'gpu[001-064]' --rdma --hostlist`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.among, "among", "", "check all these `HOSTS`: n[1-9], or @FILE")
	flags.StringVar(&f.pkey, "pkey", "", "look only at the partition of this `P_KEY` or name")
	flags.BoolVar(&f.rdma, "rdma", false, "leave out the groups; use the P_Key in slot 0")
	flags.StringVar(&f.since, "since", "", "look for lost ports in this `FILE` of fabric --save")
	f.site.addFlags(cmd, "this `FILE` says which ports should be there")
	flags.BoolVar(&f.hostlist, "hostlist", false, "with --among, print only the hosts with a fault")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.StringVar(&f.port.Device, "device", "", "ask through this `DEVICE`, such as mlx5_0")
	flags.IntVar(&f.port.Number, "port", 0, "ask through the port of this `NUMBER`")
	f.file.addFlag(cmd)
	f.host.addFlags(cmd)
	return cmd
}

// A reachRun is one run of `reach`, whether it asks about a pair of hosts or about a set of hosts.
type reachRun struct {
	*reachFlags
	cmd     *cobra.Command
	machine trace.Machine

	partition sa.PKey
	before    *subnet.Model
	expected  *expectfile.File
}

func (f *reachFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.checkUsage(cmd, args); err != nil {
		return err
	}
	r := &reachRun{reachFlags: f, cmd: cmd}
	if err := r.readFiles(); err != nil {
		return err
	}
	surroundings, closeHost, err := f.host.open(cmd)
	if err != nil {
		return err
	}
	defer closeHost()
	r.machine.Host = surroundings.Host
	if !cmd.Flags().Changed("ibsim") && filepath.Clean(f.host.root) == "/" {
		r.machine.Network = probe.Linux{}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if f.among != "" {
		return r.judgeSet(ctx)
	}
	return r.judgePair(ctx, args)
}

func (f *reachFlags) checkUsage(cmd *cobra.Command, args []string) error {
	switch {
	case f.among != "" && len(args) > 0:
		return errors.New("--among takes one list of hosts, in place of FROM and TO; put commas between the hosts")
	case f.among == "" && len(args) != 1 && len(args) != 2:
		return errors.New("reach takes TO, or FROM and TO, or --among HOSTS; see ipoib-agent reach --help")
	case f.hostlist && f.among == "":
		return errors.New("--hostlist needs --among")
	}
	if err := checkPortNumber(cmd, f.port.Number); err != nil {
		return err
	}
	return checkStdin(f.since, f.site.expect, f.site.nodeNameMap, strings.TrimPrefix(f.among, "@"))
}

// readFiles reads the configuration, the node name map, the expect file and the snapshot of --since. It then parses
// --pkey, which may be the name of a partition in the expect file.
func (r *reachRun) readFiles() error {
	cfg, err := r.file.load()
	if err != nil {
		return err
	}
	names, err := r.site.names(r.cmd, cfg)
	if err != nil {
		return err
	}
	r.machine = trace.Machine{Config: cfg, Port: r.port, Names: names}
	r.expected, err = r.site.expectFile(r.cmd, cfg)
	if err != nil {
		return err
	}
	if r.since != "" {
		snapshot, err := loadFabric(r.cmd, r.since)
		if err != nil {
			return err
		}
		r.before = subnet.NewModel(snapshot.WithNames(names))
	}
	return parseFlag("pkey", r.pkey, r.expected.PKey, &r.partition)
}

func (r *reachRun) judgePair(ctx context.Context, args []string) error {
	q := pair.Question{PKey: r.partition, RDMA: r.rdma, Since: r.before, Expect: r.expected}
	for _, arg := range args {
		name, err := pair.ParseName(arg)
		if err != nil {
			return err
		}
		// The arguments are [FROM] TO. Each one is stored as To, and moves the one before it to From.
		q.From = q.To
		q.To = name
	}
	views, err := r.machine.Pair(ctx, q)
	if err != nil {
		return withHint(err)
	}
	report := reach.Judge(views)
	if err := r.print(report); err != nil {
		return err
	}
	return exitCode(report.Severity)
}

func (r *reachRun) judgeSet(ctx context.Context) error {
	q := &among.Question{PKey: r.partition, RDMA: r.rdma, Since: r.before, Expect: r.expected}
	if err := parseFlag("among", r.among, r.parseSet, &q.Hosts); err != nil {
		return err
	}
	report, err := judgeAmong(ctx, r.machine, q)
	if err != nil {
		return withHint(err)
	}
	if r.hostlist {
		err = r.printHostList(report)
	} else {
		err = r.print(report)
	}
	if err != nil {
		return err
	}
	return exitCode(report.Severity)
}

func judgeAmong(ctx context.Context, machine trace.Machine, q *among.Question) (*among.Report, error) {
	facts, err := machine.Set(ctx, trace.SetQuestion{Find: q.Find, Needs: q.Needs, PKey: q.PKey, RDMA: q.RDMA})
	if err != nil {
		return nil, err
	}
	return among.Judge(facts, q), nil
}

// parseSet parses the value of --among. That is a list of host names, each perhaps with an adapter as in
// gpu[01-16]:mlx5_0, or @FILE for a file that lists host names.
func (r *reachRun) parseSet(list string) ([]expectfile.Selector, error) {
	if strings.HasPrefix(list, "@") {
		hosts, err := parseHosts(list, r.cmd.InOrStdin())
		return []expectfile.Selector{{Text: list, Hosts: hosts}}, err
	}
	selectors, err := expectfile.ParsePorts(list)
	if err != nil {
		return nil, err
	}
	for _, selector := range selectors {
		if selector.Hosts == nil {
			return nil, errors.New("give host names, as in gpu[01-16] or gpu[01-16]:mlx5_0; " +
				"--node-name-map can name a GUID")
		}
	}
	return selectors, nil
}

func (r *reachRun) print(report interface{ WriteText(io.Writer) error }) error {
	if r.json {
		return page.WriteJSON(r.cmd.OutOrStdout(), report)
	}
	return report.WriteText(r.cmd.OutOrStdout())
}

// printHostList prints only the host list on standard output, so that a script can use it. Remarks on why the list may
// be incomplete go to standard error.
func (r *reachRun) printHostList(report *among.Report) error {
	for _, doubt := range report.Doubts() {
		remark(r.cmd, doubt)
	}
	list := report.HostList()
	if list == "" {
		return nil
	}
	_, err := fmt.Fprintln(r.cmd.OutOrStdout(), list)
	return err
}
