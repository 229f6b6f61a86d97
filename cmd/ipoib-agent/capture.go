package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/check/capture"
)

// saveCheck runs `check --save`: it checks the host, and writes all that the check has read to the file at path.
func (p *onePass) saveCheck(cmd *cobra.Command, path string, wait time.Duration, names []string) error {
	if err := capture.Format.CheckTarget(path); err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	settings, cfg, err := p.file.loadSettings()
	if err != nil {
		return err
	}
	options, closeHost, err := p.host.open(cmd)
	if err != nil {
		return err
	}
	defer closeHost()
	root := p.host.root
	if cmd.Flags().Changed("ibsim") {
		root = ""
	}
	return p.report(cmd, cfg, options, func(cfg *config.Config, o agent.Options) (*agent.Snapshot, error) {
		var c *capture.Capture // the recording of the latest check; --wait may run several
		snapshot, err := checkUntilSettled(cmd.Context(), wait, func() (*agent.Snapshot, error) {
			var recorded agent.Options
			c, recorded = capture.Record(o, root, settings)
			return agent.New(cfg, recorded).CheckInterfaces(cmd.Context(), names...)
		})
		if err != nil {
			return nil, err
		}
		daemon, err := c.AskDaemon(func() (*agent.Snapshot, error) { return hearDaemon(cfg, p.host.isThisMachine()) })
		consultDaemon(snapshot, cfg, daemon, err)
		c.Interfaces = names
		c.Verdict = snapshot.Summary()
		return snapshot, c.Save(path, cfg.Watches)
	})
}

// loadSettings loads the configuration, and also returns the file's name and text for `check --save` to record. It
// reads the file only once, since it may be a pipe.
func (f configFile) loadSettings() (capture.Settings, *config.Config, error) {
	if f.absent() {
		return capture.Settings{Name: f.path()}, config.Default(), nil
	}
	file, err := os.Open(f.path())
	if err != nil {
		return capture.Settings{}, nil, err
	}
	defer file.Close()
	var content strings.Builder
	cfg, err := config.Parse(f.path(), io.TeeReader(file, &content))
	return capture.NewSettings(f.path(), content.String()), cfg, err
}

// loadCheck runs `check --load`: it checks the host that `check --save` recorded in the file at path.
func (p *onePass) loadCheck(cmd *cobra.Command, path string, names []string) error {
	for _, flag := range []string{"save", "config", "root", "ibsim", "state-dir", "wait"} {
		if cmd.Flags().Changed(flag) {
			return fmt.Errorf("use --load or --%s, not both: the file has the host and its settings", flag)
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	c, err := capture.Read(path, file)
	if err != nil {
		return err
	}
	cfg, err := c.Settings.Parse()
	if err != nil {
		return fmt.Errorf("%s has settings that this release cannot use: %w", path, err)
	}
	options, done, err := c.Replay()
	if err != nil {
		return err
	}
	defer done()
	options.Log = newLogger(cmd.ErrOrStderr(), p.host.logLevel)
	p.savedAt = c.Saved.Local()

	sameQuestion := len(names) == 0
	if sameQuestion {
		names = c.Interfaces
	}
	return p.report(cmd, cfg, options, func(cfg *config.Config, o agent.Options) (*agent.Snapshot, error) {
		snapshot, err := agent.New(cfg, o).CheckInterfaces(cmd.Context(), names...)
		if err != nil {
			return nil, err
		}
		daemon, err := c.AskDaemon(nil)
		consultDaemon(snapshot, cfg, daemon, err)
		if sameQuestion && snapshot.Summary() != c.Verdict {
			o.Log.Warn("the check that saved this file had another verdict",
				"release", text.Clean(c.Release), "verdict", text.Clean(c.Verdict))
		}
		return snapshot, nil
	})
}
