package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/internal/plan"
	"ipoib-agent/internal/plan/partitions"
	"ipoib-agent/internal/plan/topology"
	"ipoib-agent/sa"
)

type planFlags struct {
	topology, partitions, rate, smPort string
	json                               bool
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan --topology FILE",
		Short: "Show who a group rate would lock out, and the highest safe one",
		Long: `Plan reads the output of ibnetdiscover and OpenSM's partitions.conf. It touches
no fabric. It exits 2 if a port is locked out, otherwise 1 if the rate of some
link is unknown, otherwise 0; and 3 on input that it cannot read.`,
		Example: `  ibnetdiscover | ipoib-agent plan --topology - --rate 100G
  ipoib-agent plan --topology fabric.txt --partitions partitions.conf`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.topology, "topology", "", "ibnetdiscover's output `FILE`; - for standard input")
	flags.StringVar(&f.partitions, "partitions", "", "the SM's partitions `FILE`; without it, one of all ports")
	flags.StringVar(&f.rate, "rate", "", "try this `RATE` in Gb/s in every partition")
	flags.StringVar(&f.smPort, "sm-port", "", "the port `GUID` that SELF means")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	p, err := f.plan(cmd.InOrStdin())
	if err != nil {
		return err
	}
	write := p.WriteText
	if f.json {
		write = p.WriteJSON
	}
	switch err := write(cmd.OutOrStdout()); {
	case err != nil:
		return err
	case p.LockedOut():
		return exitCode(agent.Critical)
	case p.Uncertain():
		return exitCode(agent.Warning)
	default:
		return nil
	}
}

func (f *planFlags) plan(stdin io.Reader) (*plan.Plan, error) {
	options, err := f.options()
	if err != nil {
		return nil, err
	}
	fabric, err := parseFile(f.topology, stdin, topology.Parse)
	if err != nil {
		return nil, err
	}
	rules := partitions.Default()
	if f.partitions != "" {
		if rules, err = parseFile(f.partitions, stdin, partitions.Parse); err != nil {
			return nil, err
		}
	}
	return plan.New(fabric, rules, options)
}

func (f *planFlags) options() (o plan.Options, err error) {
	switch {
	case f.topology == "":
		return o, errors.New("plan needs --topology FILE, the output of ibnetdiscover")
	case f.topology == "-" && f.partitions == "-":
		return o, errors.New("only one of the two files can be standard input")
	}
	if f.rate != "" {
		if o.Rate, err = parseRateOrCode(f.rate); err != nil {
			return o, fmt.Errorf("--rate: %w", err)
		}
	}
	if f.smPort != "" {
		guid, err := strconv.ParseUint(f.smPort, 0, 64)
		if err != nil || guid == 0 {
			return o, fmt.Errorf("--sm-port: %q is not a GUID such as 0x0002c90300a1b2c3", f.smPort)
		}
		o.SMPort = sa.GUID(guid)
	}
	return o, nil
}

func parseFile[T any](path string, stdin io.Reader, parse func(name string, r io.Reader) (*T, error)) (*T, error) {
	if path == "-" {
		return parse("standard input", stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return parse(path, f)
}
