package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/audit"
	"ipoib-agent/internal/fabric/read/live"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/mcast"
)

type fabricFlags struct {
	file configFile
	host hostFlags
	port mcast.PortID

	nodes                       []string
	pkey, rate, mtu, partitions string
	expect, since, save, load   string
	hostlist, json              bool
}

func fabricCommand() *cobra.Command {
	var f fabricFlags
	cmd := &cobra.Command{
		Use:   "fabric",
		Short: "Show which hosts of the whole fabric have no IPoIB, and why",
		Long: `Fabric asks the subnet manager which ports are in the broadcast group of each
partition that this host is in. It names those that are out, with the cause and
the switch port. It changes nothing, and needs nothing on the other hosts. Run
it as root.

A host that is off cannot be seen. To find those too, name the hosts that you
expect, or compare with a snapshot that you saved earlier.

Exit codes:
  0  nothing was found
  1  something else was found, or this port sees only a part of the fabric
  2  a host cannot join, or could not with --rate or --mtu; or the partition of
     --pkey has no group. With --expect-hosts: one of those has no IPoIB
  3  the subnet manager did not give every answer, an expected host cannot be
     judged, or bad usage`,
		Example: `  ipoib-agent fabric
  ipoib-agent fabric --expect-hosts "$(sinfo -ho %N)" --hostlist
  ipoib-agent fabric --since yesterday.json --save today.json
  ipoib-agent fabric --pkey 0x8010 --rate 100 --mtu 4096
  ipoib-agent fabric --partitions /etc/opensm/partitions.conf`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.pkey, "pkey", "", "show only the partition of this `P_KEY`")
	flags.StringArrayVar(&f.nodes, "node", nil, "show only the hosts that match `GLOB`; repeatable")
	flags.StringVar(&f.expect, "expect-hosts", "", "these `HOSTS` must have IPoIB: n[1-9], or @FILE")
	flags.StringVar(&f.since, "since", "", "say what has changed since the snapshot in `FILE`")
	flags.StringVar(&f.save, "save", "", "also write a snapshot to `FILE`")
	flags.StringVar(&f.load, "load", "", "ask no subnet manager; read the snapshot in `FILE`")
	flags.StringVar(&f.rate, "rate", "", "show who a group of this `RATE` would lock out")
	flags.StringVar(&f.mtu, "mtu", "", "the same for an MTU of so many `BYTES`")
	flags.StringVar(&f.partitions, "partitions", "", "compare the fabric with this partitions `FILE`")
	flags.BoolVar(&f.hostlist, "hostlist", false, "print only the hosts that are out, as n[3,7-9]")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.StringVar(&f.port.Device, "device", "", "ask through this `DEVICE`, such as mlx5_0")
	flags.IntVar(&f.port.Number, "port", 0, "ask through the port of this `NUMBER`")
	f.file.addFlag(cmd)
	f.host.addFlags(cmd)
	return cmd
}

func (f *fabricFlags) run(cmd *cobra.Command) error {
	o, err := f.options(cmd)
	if err != nil {
		return err
	}
	files, err := openSnapshotFiles(cmd, f.since, f.save)
	if err != nil {
		return err
	}
	o.Since = files.before
	snapshot, err := f.snapshot(cmd, o)
	if err != nil {
		return withHint(err)
	}
	if err := files.checkComparable(snapshot); err != nil {
		return err
	}
	report, err := audit.Judge(snapshot, o)
	switch {
	case err != nil:
	case f.json:
		err = report.WriteJSON(cmd.OutOrStdout())
	case f.hostlist:
		err = writeHostList(cmd, report)
	default:
		err = report.WriteText(cmd.OutOrStdout())
	}
	if err != nil {
		return err
	}
	if err := files.finish(snapshot, f.narrowingFlag()); err != nil {
		return err
	}
	return exitCode(report.Severity)
}

// narrowingFlag names a flag that may keep changes out of the output, or returns "".
func (f *fabricFlags) narrowingFlag() string {
	switch {
	case f.hostlist:
		return "--hostlist"
	case f.nodes != nil:
		return "--node"
	case f.pkey != "":
		return "--pkey"
	}
	return ""
}

func (f *fabricFlags) options(cmd *cobra.Command) (o audit.Options, err error) {
	fromStdin := 0
	for _, path := range []string{f.partitions, f.since, f.load, strings.TrimPrefix(f.expect, "@")} {
		if path == "-" {
			fromStdin++
		}
	}
	switch {
	case cmd.Flag("port").Changed && f.port.Number < 1:
		return o, errors.New("--port: ports are numbered from 1")
	case fromStdin > 1:
		return o, errors.New("only one of the files can be standard input")
	}
	stdin := cmd.InOrStdin()
	o.Nodes = make(audit.Patterns, len(f.nodes))
	for i, pattern := range f.nodes {
		err = cmp.Or(err, parseFlag("node", pattern, audit.ParsePattern, &o.Nodes[i]))
	}
	err = cmp.Or(err,
		parseFlag("pkey", f.pkey, parsePKey, &o.PKey),
		parseFlag("rate", f.rate, parseRateOrCode, &o.Try.Rate),
		parseFlag("mtu", f.mtu, parseMTU, &o.Try.MTU),
		parseFlag("expect-hosts", f.expect, func(list string) ([]string, error) { return parseHosts(list, stdin) }, &o.Expect),
	)
	if err == nil && f.partitions != "" {
		o.File, err = parseFile(f.partitions, stdin, partitions.Parse)
	}
	return o, err
}

// parseHosts reads a host list, or the file of @FILE.
func parseHosts(list string, stdin io.Reader) ([]string, error) {
	const limitMiB = 16
	path, isFile := strings.CutPrefix(list, "@")
	if !isFile {
		return hostlist.Expand(list)
	}
	return parseFile(path, stdin, func(_ string, r io.Reader) ([]string, error) {
		content, err := io.ReadAll(source.Text(r, limitMiB))
		if err != nil {
			return nil, err
		}
		return hostlist.Expand(string(content))
	})
}

func (f *fabricFlags) snapshot(cmd *cobra.Command, o audit.Options) (*subnet.Snapshot, error) {
	if f.load == "" {
		return f.ask(cmd, o)
	}
	s, err := parseFile(f.load, cmd.InOrStdin(), subnet.Load)
	if err != nil {
		return nil, err
	}
	if !query.Fits(s.From.PortID(), f.port) {
		return nil, fmt.Errorf("%s was saved through %v, and shows no other port's view", f.load, s.From.PortID())
	}
	if isTerminal(cmd.ErrOrStderr()) {
		remark(cmd, "this is the fabric as it was at "+s.Taken.Local().Format("2006-01-02 15:04:05 MST"))
	}
	return s, nil
}

func (f *fabricFlags) ask(cmd *cobra.Command, o audit.Options) (*subnet.Snapshot, error) {
	cfg, err := f.file.load()
	if err != nil {
		return nil, err
	}
	if cfg.Fabric.ExpectHosts != "" && o.Expect == nil && isTerminal(cmd.ErrOrStderr()) {
		remark(cmd, "fabric.expect_hosts is for the watcher; to look for those hosts now, give --expect-hosts")
	}
	surroundings, closeHost, err := f.host.open(cmd)
	if err != nil {
		return nil, err
	}
	defer closeHost()
	from, err := query.Choose(surroundings.Host, cfg, f.port, o.PKey)
	if err != nil {
		return nil, err
	}

	needs := live.Options{Needs: o.Needs}
	if f.save != "" {
		needs.Needs = subnet.Everything
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	eraseProgress := func() {}
	if isTerminal(cmd.ErrOrStderr()) && os.Getenv("TERM") != "dumb" {
		needs.Progress = new(live.Progress)
		eraseProgress = showProgress(cmd.ErrOrStderr(), needs.Progress)
	}
	s, err := live.Read(ctx, from, cfg, needs)
	eraseProgress()

	const manyLines, bytesPerLine = 1000, 200
	if err == nil && s.From.Logged >= manyLines {
		remark(cmd, fmt.Sprintf("this run made OpenSM log about %s harmless lines (ERR 1F1A, %.1f MB). --pkey makes that less, and with sa.key_file it logs none",
			text.Thousands(s.From.Logged), float64(s.From.Logged)*bytesPerLine/1e6))
	}
	return s, err
}

// writeHostList keeps standard output for the list. Why that may mislead goes to standard error.
func writeHostList(cmd *cobra.Command, report *audit.Report) error {
	list, caveats := report.HostList()
	for _, caveat := range caveats {
		remark(cmd, caveat)
	}
	if list == "" {
		return nil
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), list)
	return err
}
