package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ipoib-agent/config"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/ib/query"
)

func checkConfigCommand() *cobra.Command {
	var file configFile
	cmd := &cobra.Command{
		Use:   "check-config [FILE]",
		Short: "Name every problem in a configuration file",
		Long: `Check-config exits 0 if a reload would accept the file. Otherwise it names each
problem, and exits 3.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				if file != "" {
					return errors.New("name the file once: as an argument, or with --config")
				}
				if file = configFile(args[0]); file == "" { // as from an unset shell variable
					return errors.New("the file's name is empty")
				}
			}
			cfg, err := loadStrictly(file)
			if err != nil {
				return err
			}
			state := "is valid"
			if file.absent() {
				state = "is absent, so the defaults apply"
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %s: min_group_rate %s, %d [[group]], %d [[expect]]\n",
				text.Clean(file.path()), state, cfg.Policy.MinRate, len(cfg.Groups), len(cfg.Expectations))
			describeWatch(cmd, cfg)
			return err
		},
	}
	file.addFlag(cmd)
	return cmd
}

// describeWatch says whether this host would be a watcher. A key that cannot be used
// stops no reload, since the host's own groups do without it.
func describeWatch(cmd *cobra.Command, cfg *config.Config) {
	switch {
	case len(cfg.Fabric.Watchers) == 0:
	case !watch.IsNamed(cfg, new(hostFlags).names()):
		fmt.Fprintln(cmd.OutOrStdout(), "this host is not one of fabric.watchers")
	default:
		fmt.Fprintln(cmd.OutOrStdout(), "this host watches the whole fabric")
		if _, err := query.ReadKey(cfg.SAKeyFile); err != nil && cfg.SAKeyFile != "" {
			remark(cmd, "its audits will fail: "+err.Error())
		}
	}
}

// loadStrictly also refuses what a start only warns of.
func loadStrictly(file configFile) (*config.Config, error) {
	cfg, err := file.load()
	if err != nil {
		return nil, err
	}
	return cfg, checkStrictly(cfg, file.path())
}

func checkStrictly(cfg *config.Config, path string) (err error) {
	if err = checkWebConfig(cfg.WebConfigFile); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	if len(cfg.Warnings) > 0 {
		err = errors.Join(errors.New(strings.Join(cfg.Warnings, "\n")), err)
	}
	return err
}
