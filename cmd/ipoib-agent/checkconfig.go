package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/source"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/ib/query"
)

func checkConfigCommand() *cobra.Command {
	var file configFile
	var site siteFlags
	cmd := &cobra.Command{
		Use:   "check-config [FILE]",
		Short: "Name every problem in a configuration file",
		Long: `Check-config names each problem in the configuration, and in the expect file and
the node name map that it names. Only a watcher must have those two files.

It exits 0 if there is no problem, so that a reload would accept the files.
Otherwise it exits 3.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return checkConfig(cmd, file, site)
			case file != "":
				return errors.New("name the file once: as an argument, or with --config")
			case args[0] == "": // an empty argument usually comes from an unset shell variable
				return errors.New("the file's name is empty")
			}
			return checkConfig(cmd, configFile(args[0]), site)
		},
	}
	file.addFlag(cmd)
	site.addFlags(cmd, "check this expect `FILE`, not the configured one")
	return cmd
}

// checkConfig runs `check-config`: it validates the configuration, the expect file and the node name map, and describes
// them. It prints nothing on standard output unless all these files are valid.
func checkConfig(cmd *cobra.Command, file configFile, site siteFlags) error {
	cfg, err := file.load()
	if err != nil {
		return err
	}
	var report bytes.Buffer
	describeConfig(&report, file, cfg)
	files := siteCheck{cmd: cmd, cfg: cfg, site: site, report: &report}
	files.isWatcher = watch.IsNamed(cfg, new(hostFlags).names())
	if err := errors.Join(checkStrictly(cfg, file.path()), files.checkExpectFile(), files.checkNames()); err != nil {
		return err
	}
	files.describeWatch()
	_, err = report.WriteTo(cmd.OutOrStdout())
	return err
}

func describeConfig(w io.Writer, file configFile, cfg *config.Config) {
	state := "is valid"
	if file.absent() {
		state = "is absent, so the defaults apply"
	}
	minimum := "no min_group_rate"
	if cfg.Policy.HasMinimum() {
		minimum = "min_group_rate " + cfg.Policy.MinRate.String()
	}
	fmt.Fprintf(w, "%s %s: %s, %d [[group]], %d [[expect]]\n",
		text.Clean(file.path()), state, minimum, len(cfg.Groups), len(cfg.Expectations))

	// Both lists have the P_Keys of [[group]] tables in which enforce is on. In the idle ones it has no effect, because
	// no min_group_rate is set for them; the holding ones have such a minimum.
	var idle, holding []string
	note := cfg.Policy.EnforceNote()
	for _, g := range cfg.Groups {
		if own := g.Policy.EnforceNote(); own != "" {
			note = own
			idle = append(idle, g.PKey.String())
		} else if g.Policy.Enforce {
			holding = append(holding, g.PKey.String())
		}
	}
	const most = 10
	switch {
	case note == "":
	case cfg.Policy.EnforceNote() == "":
		fmt.Fprintf(w, "in %s, %s\n", text.List(idle, most), note)
	case holding != nil:
		fmt.Fprintf(w, "except in %s, %s\n", text.List(holding, most), note)
	default:
		fmt.Fprintln(w, note)
	}
}

// A siteCheck validates the expect file and the node name map for `check-config`. A daemon needs these files only if it
// audits the whole fabric.
type siteCheck struct {
	cmd       *cobra.Command
	cfg       *config.Config
	site      siteFlags
	isWatcher bool
	report    io.Writer
}

func (c *siteCheck) checkExpectFile() error {
	return c.check("fabric.expect_file", c.cfg.Fabric.ExpectFile, c.site.expect, func() (string, error) {
		file, err := c.site.expectFile(c.cmd, c.cfg)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%d [[hosts]], %d [[partition]]", len(file.Hosts), len(file.Partitions)), nil
	})
}

func (c *siteCheck) checkNames() error {
	return c.check("fabric.node_name_map", c.cfg.Fabric.NodeNameMap, c.site.nodeNameMap, func() (string, error) {
		names, err := c.site.names(c.cmd, c.cfg)
		return text.Count(len(names), "name", "names"), err
	})
}

// check validates one file by calling read, and adds read's summary to the report. The path is byFlag, from the command
// line, or else byKey, the value of the configuration's setting named key. A file from that setting may be missing or
// forbidden without an error, unless this host audits the whole fabric.
func (c *siteCheck) check(key, byKey, byFlag string, read func() (summary string, err error)) error {
	path := cmp.Or(byFlag, byKey)
	if path == "" {
		return nil
	}
	if byFlag == "" {
		if err := source.RefuseSpecialFile(path); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	summary, err := read()
	cannotOpen := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
	switch {
	case err == nil:
		fmt.Fprintf(c.report, "%s is valid: %s\n", text.Clean(path), summary)
	case !cannotOpen || byFlag != "":
		return err
	case c.isWatcher:
		return fmt.Errorf("%s: %w", key, err)
	default:
		// All hosts may share one configuration, but only those in fabric.watchers, which audit the whole fabric,
		// need this file. So it is no error that this host cannot open it.
		fmt.Fprintf(c.report, "%s is not checked (%s); this host's daemon does not need it\n",
			key, text.Clean(err.Error()))
	}
	return nil
}

// describeWatch prints whether this host is in fabric.watchers, and so would audit the whole fabric. If the file with
// the SA's key cannot be used, that is only a remark: the daemon would still accept a reload, because it joins its own
// groups without the key.
func (c *siteCheck) describeWatch() {
	if !c.isWatcher {
		if len(c.cfg.Fabric.Watchers) > 0 {
			fmt.Fprintln(c.report, "this host is not one of fabric.watchers")
		}
		return
	}
	fmt.Fprintln(c.report, "this host watches the whole fabric")
	if c.cfg.SAKeyFile == "" {
		return
	}
	if _, err := query.ReadKey(c.cfg.SAKeyFile); err != nil {
		remark(c.cmd, "this host's audits will fail: "+err.Error())
	}
}

// checkStrictly makes the extra checks of a reload and of check-config. It refuses an invalid web configuration file.
// It also refuses an invalid min_group_rate, which gives only a warning when the daemon starts.
func checkStrictly(cfg *config.Config, path string) error {
	var problems []error
	if len(cfg.Warnings) > 0 {
		problems = append(problems, errors.New(strings.Join(cfg.Warnings, "\n")))
	}
	if err := checkWebConfig(cfg.WebConfigFile); err != nil {
		problems = append(problems, fmt.Errorf("%s: %w", path, err))
	}
	return errors.Join(problems...)
}
