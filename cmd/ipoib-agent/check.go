package main

import (
	"context"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
)

const exitCodes = `Exit codes, as for a monitoring plugin:
  0  in every group
  1  a warning, or a refusal of a group that the kernel has joined anyway
  2  known to be out of a group, or the host has no RDMA port
  3  cannot tell, or bad usage or configuration`

func checkCommand() *cobra.Command {
	var p onePass
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Say whether each port is in its groups, and if not, why",
		Long: `Check reads the host, asks the SA, and prints what the agent would decide. It
changes nothing. Asking the SA takes root.

` + exitCodes,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return p.run(cmd, (*agent.Agent).Check) },
	}
	p.addFlags(cmd)
	return cmd
}

// onePass is what check and run --once have in common.
type onePass struct {
	file configFile
	host hostFlags
	json bool
}

func (p *onePass) addFlags(cmd *cobra.Command) {
	p.file.addFlag(cmd)
	p.host.addFlags(cmd)
	cmd.Flags().BoolVar(&p.json, "json", false, "print JSON")
}

func (p *onePass) run(cmd *cobra.Command, pass func(*agent.Agent, context.Context) *agent.Snapshot) error {
	cfg, err := p.file.load()
	if err != nil {
		return err
	}
	options, closeHost, err := p.host.open(cmd)
	if err != nil {
		return err
	}
	defer closeHost()
	for _, warning := range cfg.Warnings {
		options.Log.Warn(warning)
	}
	snapshot := pass(agent.New(cfg, options), cmd.Context())
	if err := printSnapshot(cmd.OutOrStdout(), snapshot, p.json); err != nil {
		return err
	}
	return exitCode(snapshot.Severity())
}
