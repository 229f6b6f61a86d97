package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/plan"
)

type planFlags struct {
	topology, partitions, smPort string
	pkey, rate, mtu, qkey, sl    string
	add                          []string
	ipoib, diff, json            bool
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan [--topology FILE] [--partitions FILE]",
		Short: "Check partitions.conf, and work out a safe change to it",
		Long: `Plan reads OpenSM's partitions.conf, a topology, or both. A topology is the
output of ibnetdiscover, or a snapshot from "ipoib-agent fabric --save". Plan
shows mistakes in the file, the ports that cannot join their group, and the
highest rate at which all can. With --diff it prints a change as a patch.
It never writes a file, and sends nothing to the fabric. PORTS is GUIDs or
hosts, such as gpu[01-08], or gpu[01-08]:mlx5_1 for one adapter of each.

OpenSM reads partitions.conf at every heavy sweep, as when any host reboots, so
a saved edit goes live without SIGHUP. Stage it in a copy, as below.

Exit code: 2 if a port is locked out; 1 if plan cannot be sure of that, or if it
warns about a partitions.conf that is given alone; 3 if it cannot read or edit
a file; otherwise 0.`,
		Example: `  conf=/etc/opensm/partitions.conf
  ibnetdiscover > fabric.txt
  ipoib-agent plan --topology fabric.txt --partitions $conf

  # Stage a change, and check the copy.
  ipoib-agent plan --topology fabric.txt --partitions $conf \
    --pkey 0x8010 --add 'gpu[01-02]' --diff > change.diff
  cp -p $conf $conf.new
  patch --fuzz=0 $conf.new change.diff
  ipoib-agent plan --topology fabric.txt --partitions $conf.new

  # Let it go live.
  mv $conf.new $conf`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.topology, "topology", "", "`FILE` from ibnetdiscover or fabric --save, or -")
	flags.StringVar(&f.partitions, "partitions", "", "OpenSM's partitions.conf `FILE`")
	flags.StringVar(&f.smPort, "sm-port", "", "the `GUID` of the SM's port, which SELF stands for")
	flags.StringVar(&f.pkey, "pkey", "", "show or change only the partition of this `P_KEY`")
	flags.StringVar(&f.rate, "rate", "", "give the group this `RATE`, in Gb/s")
	flags.StringVar(&f.mtu, "mtu", "", "give the group this MTU, in `BYTES`")
	flags.StringVar(&f.qkey, "qkey", "", "give the group this `Q_KEY`")
	flags.StringVar(&f.sl, "sl", "", "give the group this service `LEVEL`; needs QoS in OpenSM")
	flags.BoolVar(&f.ipoib, "ipoib", false, "let the SM create the group")
	flags.StringArrayVar(&f.add, "add", nil, "make `PORTS` full members, or PORTS=limited")
	flags.BoolVar(&f.diff, "diff", false, "print only the change, as a diff for patch")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	var fabric *plan.Topology
	if f.topology != "" {
		if fabric, err = parseFile(f.topology, cmd.InOrStdin(), plan.ReadTopology); err != nil {
			return err
		}
	}
	if options.Add, err = portsToAdd(f.add, fabric); err != nil {
		return fmt.Errorf("--add: %w", err)
	}
	config, err := f.readPartitions(cmd.InOrStdin(), options)
	if err != nil {
		return err
	}
	p, err := plan.New(fabric, config, options)
	if err != nil {
		return err
	}
	if f.diff {
		return printDiff(cmd, p)
	}

	write := p.WriteText
	if f.json {
		write = p.WriteJSON
	}
	isLint := fabric == nil && options.IsEmpty()
	switch err := write(cmd.OutOrStdout()); {
	case err != nil:
		return err
	case p.LockedOut():
		return exitCode(finding.Critical)
	case p.Uncertain(), isLint && len(config.Warnings) > 0:
		return exitCode(finding.Warning)
	default:
		return nil
	}
}

func printDiff(cmd *cobra.Command, p *plan.Plan) error {
	diff, err := p.Diff(cmd.ErrOrStderr())
	if errors.Is(err, plan.ErrLockOut) {
		return exitCode(finding.Critical)
	} else if err != nil {
		return err
	}
	if isTerminal(cmd.OutOrStdout()) {
		diff = plan.Printable(diff)
	}
	if _, err := io.WriteString(cmd.OutOrStdout(), diff); err != nil || !p.Uncertain() {
		return err
	}
	return exitCode(finding.Warning)
}

func (f *planFlags) readPartitions(stdin io.Reader, options plan.Options) (*partitions.Config, error) {
	if f.partitions == "" {
		return partitions.Default(), nil
	}
	config, err := parseFile(f.partitions, stdin, partitions.Parse)
	// A first edit makes the file. In a report on a topology, the name is more likely mistyped.
	if errors.Is(err, fs.ErrNotExist) && (f.diff || f.topology == "" && !options.IsEmpty()) {
		return partitions.Absent(f.partitions), nil
	}
	return config, err
}

func (f *planFlags) options() (o plan.Options, err error) {
	err = cmp.Or(
		parseFlag("sm-port", f.smPort, parseGUID, &o.SMPort),
		parseFlag("pkey", f.pkey, parsePKey, &o.PKey),
		parseFlag("rate", f.rate, parseRateOrCode, &o.Rate),
		parseFlag("mtu", f.mtu, parseMTU, &o.MTU),
		parseFlag("qkey", f.qkey, parseQKey, &o.QKey),
		parseFlag("sl", f.sl, parseSL, &o.SL),
	)
	o.IPoIB = f.ipoib
	switch {
	case err != nil:
	case f.topology == "" && f.partitions == "":
		err = errors.New("plan needs --topology FILE (the output of ibnetdiscover, or a snapshot), --partitions FILE, or both")
	case f.topology == "-" && f.partitions == "-":
		err = errors.New("only one of the two files can be standard input")
	case len(f.add) > 0 && o.PKey == 0:
		err = errors.New("--add needs --pkey, to say which partition the port joins")
	case f.diff && f.partitions == "":
		err = errors.New("--diff needs --partitions FILE; the file need not exist yet")
	case f.diff && o.IsEmpty() && len(f.add) == 0:
		err = errors.New("--diff needs a change: --rate, --mtu, --qkey, --sl, --ipoib or --add")
	}
	return o, err
}
