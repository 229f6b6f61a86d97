package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/conf/namemap"
	"ipoib-agent/internal/fabric/conf/partitions"
	"ipoib-agent/internal/fabric/judge/plan"
	"ipoib-agent/internal/fabric/read/saved"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/ipoib"
)

type planFlags struct {
	config configFile
	site   siteFlags

	topology, partitions, smPort string
	pkey, rate, mtu, qkey, sl    string
	add, remove                  []string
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
highest rate at which all can. It never writes a file, and sends nothing to the
fabric.

With --expect alone, plan works out the edit that brings the partitions to the
expect file. The other flags make a single step, which --expect then guards.
PORTS is GUIDs or hosts, such as gpu[01-08], or gpu[01-08]:mlx5_1 for one
adapter of each. With --diff, plan prints the edit as a patch. If there is no
file to edit, as with UFM, --json lists the GUIDs to add and remove.

OpenSM reads partitions.conf at every heavy sweep, as when any host reboots, so
a saved edit goes live without SIGHUP. Stage it in a copy, as below.

Exit code: 2 if a port is locked out, or the edit is refused as harmful; 1 if
plan cannot be sure who is locked out, if a tenant can talk to a port that plan
keeps and cannot identify, or if it warns about a partitions.conf that is given
alone; 3 if it cannot read or edit a file; otherwise 0.`,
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
	f.site.addFlags(cmd, "bring the partitions to this expect `FILE`")
	flags.StringVar(&f.smPort, "sm-port", "", "the `GUID` of the SM's port, which SELF stands for")
	flags.StringVar(&f.pkey, "pkey", "", "only the partition of this `P_KEY`, or of this name")
	flags.StringVar(&f.rate, "rate", "", "give the group this `RATE`, in Gb/s")
	flags.StringVar(&f.mtu, "mtu", "", "give the group this MTU, in `BYTES`")
	flags.StringVar(&f.qkey, "qkey", "", "give the group this `Q_KEY`")
	flags.StringVar(&f.sl, "sl", "", "give the group this service `LEVEL`; needs QoS")
	flags.BoolVar(&f.ipoib, "ipoib", false, "let the SM create the group")
	flags.StringArrayVar(&f.add, "add", nil, "make `PORTS` full members, or PORTS=limited")
	flags.StringArrayVar(&f.remove, "remove", nil, "take `PORTS` out of the partition")
	flags.BoolVar(&f.diff, "diff", false, "print only the change, as a diff for patch")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	f.config.addFlag(cmd)
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	p, err := f.plan(cmd)
	if err != nil {
		return err
	}
	severity := p.Severity()
	switch {
	case f.diff:
		severity = p.DiffSeverity()
		err = printDiff(cmd, p)
	case f.json:
		err = p.WriteJSON(cmd.OutOrStdout())
	default:
		err = p.WriteText(cmd.OutOrStdout())
	}
	if err != nil || severity == finding.OK {
		return err
	}
	return exitCode(severity)
}

func printDiff(cmd *cobra.Command, p *plan.Plan) error {
	diff, err := p.Diff(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	if isTerminal(cmd.OutOrStdout()) {
		diff = plan.Printable(diff)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), diff)
	return err
}

// plan reads the flags and the files that they name, and builds the plan.Plan from them.
func (f *planFlags) plan(cmd *cobra.Command) (*plan.Plan, error) {
	if err := f.checkFiles(); err != nil {
		return nil, err
	}
	cfg, err := f.config.load()
	if err != nil {
		return nil, err
	}
	file, err := f.site.expectFile(cmd, cfg)
	if err != nil {
		return nil, err
	}
	options, err := f.options(file)
	if err != nil {
		return nil, err
	}
	options.Watchers = cfg.Fabric.Watchers
	names, err := f.site.names(cmd, cfg)
	if err != nil {
		return nil, err
	}
	fabric, err := f.readTopology(cmd.InOrStdin(), names)
	if err != nil {
		return nil, err
	}
	rules, err := f.readPartitions(cmd.InOrStdin(), options)
	if err != nil {
		return nil, err
	}
	return plan.New(fabric, rules, options)
}

func (f *planFlags) checkFiles() error {
	if f.topology == "" && f.partitions == "" {
		return errors.New("plan needs --topology FILE (the output of ibnetdiscover, or a snapshot), " +
			"--partitions FILE, or both")
	}
	if err := checkStdin(f.topology, f.partitions, f.site.expect, f.site.nodeNameMap); err != nil {
		return err
	}
	if f.diff && f.partitions == "" {
		return errors.New("--diff needs --partitions FILE; the file need not exist yet")
	}
	return nil
}

// readTopology reads the saved snapshot or ibnetdiscover output that --topology names. It returns nil without that
// flag.
func (f *planFlags) readTopology(stdin io.Reader, names namemap.Map) (*plan.Topology, error) {
	if f.topology == "" {
		return nil, nil
	}
	return parseFile(f.topology, stdin, func(name string, r io.Reader) (*plan.Topology, error) {
		snapshot, warnings, err := saved.Read(name, r)
		if err != nil {
			return nil, err
		}
		return plan.NewTopology(subnet.NewModel(snapshot.WithNames(names)), warnings), nil
	})
}

// readPartitions parses the OpenSM partitions.conf that --partitions names. It returns nil without that flag.
func (f *planFlags) readPartitions(stdin io.Reader, options plan.Options) (*partitions.Config, error) {
	if f.partitions == "" {
		return nil, nil
	}
	config, err := parseFile(f.partitions, stdin, partitions.Parse)
	// partitions.conf may be missing with --diff, or if an edit is asked for without --topology; the edit then creates
	// the file. In every other case a missing file is an error, since its name is more likely mistyped.
	if errors.Is(err, fs.ErrNotExist) && (f.diff || f.topology == "" && !options.IsEmpty()) {
		return partitions.Absent(f.partitions), nil
	}
	return config, err
}

// options turns the flags into plan.Options. The argument file is the expect file, and may be nil.
func (f *planFlags) options(file *expectfile.File) (plan.Options, error) {
	o := plan.Options{Expect: file}
	o.IPoIB = f.ipoib
	var addErr, removeErr error
	o.Add, addErr = parseLists("add", f.add, func(list string) ([]expectfile.Member, error) {
		return expectfile.ParseMembers(list, partitions.Full)
	})
	o.Remove, removeErr = parseLists("remove", f.remove, expectfile.ParsePorts)
	err := cmp.Or(
		parseFlag("sm-port", f.smPort, ipoib.ParseGUID, &o.SMPort),
		parseFlag("pkey", f.pkey, file.PKey, &o.PKey),
		parseFlag("rate", f.rate, parseRateOrCode, &o.Rate),
		parseFlag("mtu", f.mtu, parseMTU, &o.MTU),
		parseFlag("qkey", f.qkey, ipoib.ParseQKey, &o.QKey),
		parseFlag("sl", f.sl, parseSL, &o.SL),
		addErr,
		removeErr,
	)
	// `plan` proposes edits to partitions.conf that satisfy the expect file only if that file is given with --expect,
	// and no other edit is asked for. An expect file that the configuration names is used only to refuse harmful edits,
	// so that `plan` without flags proposes no edit.
	o.MeetExpect = f.site.expect != "" && o.IsEmpty()
	switch {
	case err != nil:
		return o, err
	case len(o.Add) > 0 && o.PKey == 0:
		return o, errors.New("--add needs --pkey, to say which partition the port joins")
	case len(o.Remove) > 0 && o.PKey == 0:
		return o, errors.New("--remove needs --pkey, to say which partition the port leaves")
	case f.diff && o.IsEmpty():
		return o, errors.New("--diff needs a change: --expect, --add, --remove, --rate, --mtu, --qkey, --sl or --ipoib")
	default:
		return o, nil
	}
}

// parseLists parses each value of the repeatable flag --name into a list, and returns the entries of all those lists in
// one slice.
func parseLists[T any](name string, lists []string, parse func(string) ([]T, error)) ([]T, error) {
	var all []T
	for _, list := range lists {
		entries, err := parse(list)
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", name, err)
		}
		all = append(all, entries...)
	}
	return all, nil
}
