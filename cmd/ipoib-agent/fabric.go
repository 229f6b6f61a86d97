package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"ipoib-agent/internal/fabric"
	"ipoib-agent/internal/partitions"
	"ipoib-agent/internal/text"
	"ipoib-agent/mcast"
)

type fabricFlags struct {
	file configFile
	host hostFlags
	port mcast.PortID

	pkey, node, rate, mtu, partitions string
	hostlist, json                    bool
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

Exit codes:
  0  nothing was found
  1  something else was found, or this port sees only a part of the fabric
  2  a port cannot join, or could not with --rate or --mtu; or the partition of
     --pkey has no group
  3  the subnet manager did not give every answer, or bad usage`,
		Example: `  ipoib-agent fabric
  ipoib-agent fabric --pkey 0x8010 --rate 100 --mtu 4096
  ipoib-agent fabric --partitions /etc/opensm/partitions.conf
  ipoib-agent fabric --hostlist`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.port.Device, "device", "", "ask through this `DEVICE`, such as mlx5_0")
	flags.IntVar(&f.port.Number, "port", 0, "ask through the port of this `NUMBER`")
	flags.StringVar(&f.pkey, "pkey", "", "show only the partition of this `P_KEY`")
	flags.StringVar(&f.node, "node", "", "show only the hosts that match `GLOB`")
	flags.StringVar(&f.rate, "rate", "", "show who a group of this `RATE` would lock out")
	flags.StringVar(&f.mtu, "mtu", "", "the same for an MTU of so many `BYTES`")
	flags.StringVar(&f.partitions, "partitions", "", "compare the fabric with this partitions `FILE`")
	flags.BoolVar(&f.hostlist, "hostlist", false, "print only the hosts that are out, as n[3,7-9]")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	f.file.addFlag(cmd)
	f.host.addFlags(cmd)
	return cmd
}

func (f *fabricFlags) run(cmd *cobra.Command) error {
	report, err := f.look(cmd)
	switch problem, explained := errors.AsType[*mcast.Problem](err); {
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	case explained && problem.Hint != "":
		return fmt.Errorf("%w\nhint: %s", err, problem.Hint)
	case err != nil:
		return err
	case f.json:
		err = report.WriteJSON(cmd.OutOrStdout())
	case f.hostlist:
		err = writeHostList(cmd.OutOrStdout(), cmd.ErrOrStderr(), report)
	default:
		err = report.WriteText(cmd.OutOrStdout())
	}
	if err != nil {
		return err
	}
	return exitCode(report.Severity)
}

func (f *fabricFlags) look(cmd *cobra.Command) (*fabric.Report, error) {
	o, err := f.options(cmd)
	if err != nil {
		return nil, err
	}
	cfg, err := f.file.load()
	if err != nil {
		return nil, err
	}
	surroundings, closeHost, err := f.host.open(cmd)
	if err != nil {
		return nil, err
	}
	defer closeHost()
	from, err := fabric.Choose(surroundings.Host, cfg, f.port, o.PKey)
	if err != nil {
		return nil, err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if isTerminal(cmd.ErrOrStderr()) && os.Getenv("TERM") != "dumb" {
		o.Progress = new(fabric.Progress)
		defer showProgress(cmd.ErrOrStderr(), o.Progress)()
	}
	return fabric.Look(ctx, from, cfg, o)
}

func (f *fabricFlags) options(cmd *cobra.Command) (o fabric.Options, err error) {
	if cmd.Flag("port").Changed && f.port.Number < 1 {
		return o, errors.New("--port: ports are numbered from 1")
	}
	err = cmp.Or(
		refuseEmpty(cmd, "device", "pkey", "node", "rate", "mtu", "partitions"),
		parseFlag("pkey", f.pkey, parsePKey, &o.PKey),
		parseFlag("node", f.node, fabric.ParsePattern, &o.Nodes),
		parseFlag("rate", f.rate, parseRateOrCode, &o.Try.Rate),
		parseFlag("mtu", f.mtu, parseMTU, &o.Try.MTU),
	)
	if err == nil && f.partitions != "" {
		o.File, err = parseFile(f.partitions, cmd.InOrStdin(), partitions.Parse)
	}
	return o, err
}

// writeHostList keeps standard output for the list. Why that may mislead goes to standard error.
func writeHostList(stdout, stderr io.Writer, report *fabric.Report) error {
	list, caveats := report.HostList()
	for _, caveat := range caveats {
		fmt.Fprintln(stderr, "ipoib-agent:", caveat)
	}
	if list == "" {
		return nil
	}
	_, err := fmt.Fprintln(stdout, list)
	return err
}

// showProgress keeps one line up to date once a run has taken a second. The
// function that it returns removes the line.
func showProgress(w io.Writer, p *fabric.Progress) (stop func()) {
	const eraseLine = "\r\x1b[K"
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		erase := ""
		for pause := time.Second; ; pause = time.Second / 5 {
			select {
			case <-done:
				fmt.Fprint(w, erase)
				return
			case <-time.After(pause):
			}
			line := "waiting for the subnet manager's tables"
			if total := p.Total.Load(); total > 0 {
				line = fmt.Sprintf("asked about %s of %s ports", text.Thousands(int(p.Done.Load())), text.Thousands(int(total)))
			}
			erase = eraseLine
			fmt.Fprint(w, erase, line)
		}
	})
	return func() {
		close(done)
		drawing.Wait()
	}
}
