package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/finding"
	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/plan"
	"ipoib-agent/internal/subnet/ibnetdiscover"
	"ipoib-agent/sa"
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
		Long: `Plan reads OpenSM's partitions.conf, the output of ibnetdiscover, or both. It
shows mistakes in the file, the ports that are too slow for their group, and the
highest rate at which all can join. With --diff it prints a change as a patch.
It never writes a file, and sends nothing to the fabric.

Exit code: 2 if a port is locked out; 1 if plan cannot be sure of that, or if it
warns about a partitions.conf that is given alone; 3 if it cannot read or edit
a file; otherwise 0.`,
		Example: `  ipoib-agent plan --partitions partitions.conf
  ibnetdiscover | ipoib-agent plan --topology - --partitions partitions.conf
  ipoib-agent plan --partitions partitions.conf --pkey 0x8010 --rate 100 --diff`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.topology, "topology", "", "ibnetdiscover's output `FILE`; - for standard input")
	flags.StringVar(&f.partitions, "partitions", "", "OpenSM's partitions.conf `FILE`")
	flags.StringVar(&f.smPort, "sm-port", "", "the `GUID` of the SM's port, which SELF stands for")
	flags.StringVar(&f.pkey, "pkey", "", "show or change only the partition of this `P_KEY`")
	flags.StringVar(&f.rate, "rate", "", "give the group this `RATE`, in Gb/s")
	flags.StringVar(&f.mtu, "mtu", "", "give the group this MTU, in `BYTES`")
	flags.StringVar(&f.qkey, "qkey", "", "give the group this `Q_KEY`")
	flags.StringVar(&f.sl, "sl", "", "give the group this service `LEVEL`; needs QoS in OpenSM")
	flags.BoolVar(&f.ipoib, "ipoib", false, "let the SM create the group")
	flags.StringSliceVar(&f.add, "add", nil, "make the port `GUID` a full member; or GUID=limited")
	flags.BoolVar(&f.diff, "diff", false, "print only the change, as a diff for patch")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	options, err := f.options(cmd)
	if err != nil {
		return err
	}
	var fabric *plan.Topology
	if f.topology != "" {
		if fabric, err = parseFile(f.topology, cmd.InOrStdin(), readTopology); err != nil {
			return err
		}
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

func readTopology(name string, r io.Reader) (*plan.Topology, error) {
	snapshot, warnings, err := ibnetdiscover.Parse(name, r)
	return &plan.Topology{Snapshot: snapshot, Warnings: warnings}, err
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

func (f *planFlags) options(cmd *cobra.Command) (o plan.Options, err error) {
	err = cmp.Or(
		refuseEmpty(cmd, "topology", "pkey", "mtu", "qkey", "sl"),
		parseFlag("sm-port", f.smPort, parseGUID, &o.SMPort),
		parseFlag("pkey", f.pkey, parsePKey, &o.PKey),
		parseFlag("rate", f.rate, parseRateOrCode, &o.Rate),
		parseFlag("mtu", f.mtu, parseMTU, &o.MTU),
		parseFlag("qkey", f.qkey, parseQKey, &o.QKey),
		parseFlag("sl", f.sl, parseSL, &o.SL),
		parseFlag("add", strings.Join(f.add, ","), parsePorts, &o.Add),
	)
	o.IPoIB = f.ipoib
	switch {
	case err != nil:
	case f.topology == "" && f.partitions == "":
		err = errors.New("plan needs --topology FILE (the output of ibnetdiscover), --partitions FILE, or both")
	case f.topology == "-" && f.partitions == "-":
		err = errors.New("only one of the two files can be standard input")
	case len(o.Add) > 0 && o.PKey == 0:
		err = errors.New("--add needs --pkey, to say which partition the port joins")
	case f.diff && f.partitions == "":
		err = errors.New("--diff needs --partitions FILE; the file need not exist yet")
	case f.diff && o.IsEmpty():
		err = errors.New("--diff needs a change: --rate, --mtu, --qkey, --sl, --ipoib or --add")
	}
	return o, err
}

// parsePorts reads a list of GUID, GUID=full or GUID=limited.
func parsePorts(list string) (ports []partitions.Port, err error) {
	memberships := map[string]partitions.Membership{"": partitions.Full, "full": partitions.Full, "limited": partitions.Limited}
	seen := map[sa.GUID]partitions.Membership{}
	for entry := range strings.SplitSeq(list, ",") {
		digits, word, _ := strings.Cut(entry, "=")
		// Without the 0x, a GUID such as 0002310300112233 would be read as octal.
		guid, ok := parseHex(digits, 64)
		port := partitions.Port{GUID: sa.GUID(guid), Membership: memberships[strings.ToLower(strings.TrimSpace(word))]}
		switch earlier, repeated := seen[port.GUID]; {
		case !ok || guid == 0:
			return nil, fmt.Errorf("%q is not a port GUID such as 0x0002c90300a1b2c3", digits)
		case port.Membership == partitions.NotMember:
			return nil, fmt.Errorf("%q is neither full nor limited", word)
		case !repeated:
			ports, seen[port.GUID] = append(ports, port), port.Membership
		case earlier != port.Membership:
			return nil, fmt.Errorf("%v is given as both full and limited", port.GUID)
		}
	}
	return ports, nil
}
