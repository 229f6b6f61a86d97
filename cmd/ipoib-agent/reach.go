package main

import (
	"cmp"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/fabric/judge/reach"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/host/probe"
	"ipoib-agent/mcast"
)

type reachFlags struct {
	file configFile
	host hostFlags
	port mcast.PortID

	pkey, since string
	json        bool
}

func reachCommand() *cobra.Command {
	var f reachFlags
	cmd := &cobra.Command{
		Use:   "reach [FROM] TO",
		Short: "Show why one host cannot reach another over IPoIB",
		Long: `Reach checks, layer by layer, whether two hosts can talk over IPoIB. It stops at
the first layer that fails, and says which end is at fault and what to do.

Each end is a host name or a port GUID, and TO may be an IP address. FROM is
this host unless given. From this host to an address on IPoIB, or to a name that
has one, it also sends a few pings. It changes nothing. Run it as root.

Exit codes:
  0  reachable
  1  reachable, but something was found, such as a degraded link on the way
  2  not reachable
  3  it cannot be told from here, or bad usage`,
		Example: `  ipoib-agent reach oss01
  ipoib-agent reach 192.0.2.7
  ipoib-agent reach gpu017 oss01 --pkey 0x8010
  ipoib-agent reach oss01 --since yesterday.json`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.pkey, "pkey", "", "look only at the partition of this `P_KEY`")
	flags.StringVar(&f.since, "since", "", "look for lost hosts in this `FILE` of fabric --save")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.StringVar(&f.port.Device, "device", "", "ask through this `DEVICE`, such as mlx5_0")
	flags.IntVar(&f.port.Number, "port", 0, "ask through the port of this `NUMBER`")
	f.file.addFlag(cmd)
	f.host.addFlags(cmd)
	return cmd
}

func (f *reachFlags) run(cmd *cobra.Command, args []string) error {
	question, err := f.question(cmd, args)
	if err != nil {
		return err
	}
	cfg, err := f.file.load()
	if err != nil {
		return err
	}
	surroundings, closeHost, err := f.host.open(cmd)
	if err != nil {
		return err
	}
	defer closeHost()
	machine := reach.Machine{Host: surroundings.Host, Config: cfg}
	if !cmd.Flags().Changed("ibsim") && filepath.Clean(f.host.root) == "/" {
		machine.Network = probe.Linux{}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	facts, err := machine.Gather(ctx, question)
	if err != nil {
		return withHint(err)
	}
	report := reach.Judge(facts)
	write := report.WriteText
	if f.json {
		write = report.WriteJSON
	}
	return cmp.Or(write(cmd.OutOrStdout()), error(exitCode(report.Severity)))
}

func (f *reachFlags) question(cmd *cobra.Command, args []string) (q reach.Question, err error) {
	if len(args) != 1 && len(args) != 2 {
		return q, errors.New("reach takes TO, or FROM and TO; see ipoib-agent reach --help")
	}
	if q.Port = f.port; cmd.Flag("port").Changed && f.port.Number < 1 {
		return q, errors.New("--port: ports are numbered from 1")
	}
	if len(args) == 2 {
		if q.From, err = reach.ParseName(args[0]); err != nil {
			return q, err
		}
	}
	if q.To, err = reach.ParseName(args[len(args)-1]); err != nil {
		return q, err
	}
	if f.since != "" {
		before, err := parseFile(f.since, cmd.InOrStdin(), subnet.Load)
		if err != nil {
			return q, err
		}
		q.Since = subnet.NewModel(before)
	}
	return q, parseFlag("pkey", f.pkey, parsePKey, &q.PKey)
}
