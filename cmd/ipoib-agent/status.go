package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"time"

	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
)

const statusTimeout = 5 * time.Second

func statusCommand() *cobra.Command {
	var file configFile
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the running daemon has decided, and since when",
		Long: `Status prints the running daemon's decisions. Any user may run it, and it costs
the SA nothing. It exits 0 if the daemon answered, whatever it said, or else 3.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			snapshot, err := askDaemon(file)
			if err != nil {
				return err
			}
			return printSnapshot(cmd.OutOrStdout(), snapshot, time.Now(), asJSON)
		},
	}
	file.addFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// askDaemon reads the running daemon's status from its socket. It does so even if the configuration file is invalid,
// since the status is then most wanted.
func askDaemon(file configFile) (*agent.Snapshot, error) {
	cfg, configErr := file.load()
	if invalid, ok := errors.AsType[*config.InvalidError](configErr); ok {
		cfg = invalid.Rest
	} else if file != "" && errors.Is(configErr, fs.ErrNotExist) {
		return nil, configErr
	} else if configErr != nil {
		cfg = config.Default()
	}
	snapshot, err := readStatus(cfg.StatusSocket, statusTimeout)
	if err != nil {
		return nil, errors.Join(configErr, err)
	}
	return snapshot, nil
}

func readStatus(path string, timeout time.Duration) (*agent.Snapshot, error) {
	if path == "" {
		return nil, errors.New(`status_socket is "", so the daemon cannot be asked; use /status over HTTP, or check`)
	}
	conn, err := net.DialTimeout("unix", path, timeout)
	if err != nil {
		return nil, fmt.Errorf("no daemon answers at %s (%w); start it, or use check", path, errors.Unwrap(err))
	}
	defer conn.Close()
	snapshot := new(agent.Snapshot)
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if err := json.NewDecoder(conn).Decode(snapshot); err != nil {
		return nil, fmt.Errorf("no status came from %s: %w", path, err)
	}
	return snapshot, nil
}
