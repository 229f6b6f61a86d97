package main

import (
	"errors"

	"github.com/spf13/cobra"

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
		RunE: func(*cobra.Command, []string) error { return errors.New("reach is not built yet") },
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
