package main

import (
	"cmp"
	"io"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/check/screen"
)

// onePass has the flags and the output that the commands `check` and `run --once` share.
type onePass struct {
	file                 configFile
	host                 hostFlags
	json, quiet, verdict bool
	savedAt              time.Time // with --load, when the file was saved; printed ages end at that time
}

type passFunc func(*config.Config, agent.Options) (*agent.Snapshot, error)

func (p *onePass) addFlags(cmd *cobra.Command) {
	p.file.addFlag(cmd)
	p.host.addFlags(cmd)
	cmd.Flags().StringVar(&p.host.stateDir, "state-dir", "", "use the state file in `DIR`, not in /var/lib/ipoib-agent")
	cmd.Flags().BoolVar(&p.json, "json", false, "print JSON")
}

func (p *onePass) runOnce(cmd *cobra.Command) error {
	return p.run(cmd, func(cfg *config.Config, o agent.Options) (*agent.Snapshot, error) {
		return agent.New(cfg, o).RunOnce(cmd.Context()), nil
	})
}

func (p *onePass) run(cmd *cobra.Command, pass passFunc) error {
	cfg, err := p.file.load()
	if err != nil {
		return err
	}
	options, closeHost, err := p.host.open(cmd)
	if err != nil {
		return err
	}
	defer closeHost()
	return p.report(cmd, cfg, options, pass)
}

// report calls pass, which examines the host once. It prints the result, and returns its severity as an exitCode.
func (p *onePass) report(cmd *cobra.Command, cfg *config.Config, options agent.Options, pass passFunc) error {
	if p.quiet {
		options.Log = slog.New(slog.DiscardHandler)
	}
	for _, warning := range cfg.Warnings {
		options.Log.Warn(warning)
	}
	snapshot, err := pass(cfg, options)
	if err != nil {
		return err
	}
	if err := p.print(cmd.OutOrStdout(), snapshot); err != nil {
		return err
	}
	return exitCode(snapshot.Severity())
}

// print writes the result in the form that the flags ask for. --verdict wins over --quiet and --json, since a script
// that adds --verdict may also pass on a user's flags.
func (p *onePass) print(w io.Writer, snapshot *agent.Snapshot) error {
	switch {
	case p.verdict:
		_, err := io.WriteString(w, screen.Verdict(snapshot))
		return err
	case p.quiet:
		return nil
	default:
		return printSnapshot(w, snapshot, cmp.Or(p.savedAt, time.Now()), p.json)
	}
}
