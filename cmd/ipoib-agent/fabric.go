package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ipoib-agent/mcast"
)

type fabricFlags struct {
	file configFile
	site siteFlags
	host hostFlags
	port mcast.PortID

	nodes                          []string
	pkey, rate, mtu, partitions    string
	expectHosts, since, save, load string
	hostlist, json, learn, names   bool
}

func fabricCommand() *cobra.Command {
	var f fabricFlags
	cmd := &cobra.Command{
		Use:   "fabric",
		Short: "Show which hosts have no IPoIB, and how the fabric differs from what it should be",
		Long: `Fabric asks the subnet manager which ports are in the broadcast group of each
partition that this host is in. It names those that are out, with the cause and
the switch port. It changes nothing, and needs nothing on the other hosts. Run
it as root.

That does not show what is missing. So say what the fabric should be: --learn
prints an expect file, and --expect judges every port against it.

Exit codes:
  0  nothing was found
  1  something else was found, or this port sees only a part of the fabric
  2  a host cannot join, or could not with --rate or --mtu; or the partition of
     --pkey has no group. With --expect or --expect-hosts: a host lacks a port,
     a membership or IPoIB, or tenants are not isolated
  3  the subnet manager did not give every answer, something expected cannot
     be judged, --hostlist cannot confirm its list, or bad usage`,
		Example: `  ipoib-agent fabric
  ipoib-agent fabric --learn >expect.toml
  ipoib-agent fabric --expect expect.toml
  ipoib-agent fabric --expect-hosts 'gpu[001-064]' --hostlist
  ipoib-agent fabric --since yesterday.json --save today.json
  ipoib-agent fabric --pkey 0x8010 --rate 100 --mtu 4096
  ipoib-agent fabric --partitions /etc/opensm/partitions.conf`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return withHint(f.run(cmd)) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.pkey, "pkey", "", "show only the partition of this `P_KEY` or name")
	flags.StringArrayVar(&f.nodes, "node", nil, "show only these `HOSTS`, a list or a glob; repeatable")
	f.site.addFlags(cmd, "judge the fabric against this expect `FILE`")
	flags.StringVar(&f.expectHosts, "expect-hosts", "", "these `HOSTS` must have IPoIB: n[1-9], or @FILE")
	flags.BoolVar(&f.learn, "learn", false, "print an expect file that the fabric meets")
	flags.BoolVar(&f.names, "names", false, "print a node name map of the fabric")
	flags.StringVar(&f.since, "since", "", "say what has changed since the snapshot in `FILE`")
	flags.StringVar(&f.save, "save", "", "also write a snapshot to `FILE`")
	flags.StringVar(&f.load, "load", "", "read a snapshot or ibnetdiscover's output from `FILE`")
	flags.StringVar(&f.rate, "rate", "", "show who a group of this `RATE` would lock out")
	flags.StringVar(&f.mtu, "mtu", "", "the same for an MTU of so many `BYTES`")
	flags.StringVar(&f.partitions, "partitions", "", "compare the fabric with this partitions `FILE`")
	flags.BoolVar(&f.hostlist, "hostlist", false, "print only the hosts to drain, after a second look")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.StringVar(&f.port.Device, "device", "", "ask through this `DEVICE`, such as mlx5_0")
	flags.IntVar(&f.port.Number, "port", 0, "ask through the port of this `NUMBER`")
	f.file.addFlag(cmd)
	f.host.addFlags(cmd)
	return cmd
}

func (f *fabricFlags) run(cmd *cobra.Command) error {
	if err := f.checkUsage(cmd); err != nil {
		return err
	}
	source, err := f.openSource(cmd)
	if err != nil {
		return err
	}
	switch {
	case f.learn:
		return source.printExpectFile()
	case f.names:
		return source.printNameMap()
	}
	return source.audit()
}

func (f *fabricFlags) checkUsage(cmd *cobra.Command) error {
	if err := checkPortNumber(cmd, f.port.Number); err != nil {
		return err
	}
	hostFile := strings.TrimPrefix(f.expectHosts, "@")
	if err := checkStdin(f.partitions, f.since, f.load, f.site.expect, f.site.nodeNameMap, hostFile); err != nil {
		return err
	}

	// --learn and --names print a description of the whole fabric and judge nothing, so neither can be combined
	// with the flags below.
	rivals := []string{
		"names", "pkey", "node", "expect", "expect-hosts", "since",
		"save", "rate", "mtu", "partitions", "hostlist", "json",
	}
	for _, printer := range []string{"learn", "names"} {
		for _, rival := range rivals {
			if rival != printer && cmd.Flag(printer).Changed && cmd.Flag(rival).Changed {
				return fmt.Errorf("use --%s or --%s, not both", printer, rival)
			}
		}
	}
	return nil
}
