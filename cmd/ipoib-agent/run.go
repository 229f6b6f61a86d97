package main

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"ipoib-agent/agent"
	"ipoib-agent/config"
	"ipoib-agent/internal/base/access"
	"ipoib-agent/internal/fabric/watch"
	"ipoib-agent/internal/ib/query"
)

func runCommand() *cobra.Command {
	var p onePass
	var once, watchConfig bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Join or create the groups, and keep watching them",
		Long: `Run is the daemon. SIGHUP reloads the configuration; a bad file leaves the old
one in force. Stopping it leaves every membership as it is.

On a host that is one of fabric.watchers, it also audits the whole fabric.

With --watch-config it also reloads a few seconds after the file's content has
changed or, on a watcher, that of the expect file or the node name map. It waits
while a file is missing or is still being written.

With --once it makes one pass, prints the outcome, and exits as check does.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case once && watchConfig:
				return errors.New("--watch-config is for the daemon; leave it out with --once")
			case once:
				return p.runOnce(cmd)
			case p.json:
				return errors.New("--json needs --once; for the daemon's view, use status --json")
			default:
				return runDaemon(cmd, p.file, &p.host, watchConfig)
			}
		},
	}
	p.addFlags(cmd)
	cmd.Flags().BoolVar(&once, "once", false, "make one pass and exit")
	cmd.Flags().BoolVar(&watchConfig, "watch-config", false, "reload when the file's content changes")
	cmd.Flags().Var(&p.host.logLevel, "log-level", "`LEVEL` is debug, info, warn or error")
	return cmd
}

// A service is the running daemon: the agent, its HTTP server and status socket, the audit of the whole fabric, and the
// state for reloading the configuration.
type service struct {
	file   configFile
	log    *slog.Logger
	agent  *agent.Agent
	web    *webServer
	status statusServer
	fabric *watch.Watcher
	edits  *configWatcher // nil without --watch-config

	// fabricEdits notice changes to the files that the audit of the whole fabric reads, such as the expect file. They
	// exist only with --watch-config.
	fabricEdits []*configWatcher
}

func runDaemon(cmd *cobra.Command, file configFile, host *hostFlags, watchConfig bool) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE) // the log's reader may go away

	format := formatFor(cmd.ErrOrStderr())
	queue := newLogQueue(cmd.ErrOrStderr(), format)
	defer queue.close()
	s := &service{file: file, log: format(queue, slog.Level(host.logLevel))}
	if watchConfig {
		s.edits = &configWatcher{path: file.path(), log: s.log}
		s.edits.markHandled()
	}

	cfg, err := file.load()
	if err != nil {
		return err
	}
	// Signals are caught only after the configuration has been read. If that file is a pipe on which the daemon
	// blocks, a signal must still be able to end the process.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // stop catching signals after the first, so that a second one kills the process

	options, closeHost, err := host.open(cmd)
	if err != nil {
		return err
	}
	defer closeHost()
	options.Log = s.log

	s.agent = agent.New(cfg, options)
	s.fabric = watch.New(cfg, watch.Options{
		Log: s.log, StateDir: options.StateDir, Version: options.Version, Names: host.names,
		Open: func() (query.Host, func(), error) {
			o, done, err := host.open(cmd)
			return o.Host, done, err
		},
	})
	s.followFabricFiles(cfg)
	routes := http.NewServeMux()
	routes.Handle("/", s.agent.HandlerFor(prometheus.Gatherers{s.agent.Metrics(), s.fabric.Metrics(), queue.metrics()}))
	routes.Handle("GET /fabric", s.fabric.Handler(access.IsTrusted))
	s.web = newWebServer(routes, s.log)
	s.status = statusServer{agent: s.agent, log: s.log}
	defer func() { s.web.close() }()
	defer s.status.close()
	if err := s.listen(cfg); err != nil {
		return err
	}
	s.log.Info("started", "version", options.Version, "min_group_rate", cfg.Policy.MinRate, "interval", cfg.Interval)
	for _, warning := range cfg.Warnings {
		s.log.Warn(warning)
	}
	s.run(ctx, hangups)
	return nil
}

func (s *service) run(ctx context.Context, hangups <-chan os.Signal) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.agent.Run(ctx) })
	wg.Go(func() { s.fabric.Run(ctx) })
	wg.Go(func() { informSystemd(ctx, s.agent, s.log) })
	var looks <-chan time.Time
	if s.edits != nil {
		looks = time.Tick(lookInterval)
	}
	for {
		select {
		case <-hangups:
			if s.edits != nil {
				s.edits.markHandled()
			}
			s.reload(s.file.reload())
		case <-looks:
			if s.filesHaveChanged() {
				s.reload(config.Parse(s.file.path(), bytes.NewReader(s.edits.handled)))
			}
		case <-ctx.Done():
			s.log.Info("stopping; memberships and interfaces stay as they are")
			return
		}
	}
}

func (s *service) listen(cfg *config.Config) error {
	if err := s.web.listen(cfg.Listen, cfg.WebConfigFile); err != nil {
		return err
	}
	s.status.listen(cfg.StatusSocket)
	return nil
}

// reload takes the result of reading the configuration file, and puts the new configuration in force. If the file
// could not be read or applied, the old configuration stays, and the error is logged.
func (s *service) reload(cfg *config.Config, err error) {
	if err == nil {
		err = s.apply(cfg)
	}
	if err != nil {
		s.agent.ReloadFailed(err)
		s.log.Error("reload failed, so the old configuration stays in force", "error", err)
		return
	}
	s.log.Info("reloaded the configuration", "min_group_rate", cfg.Policy.MinRate, "interval", cfg.Interval)
}

// apply puts a configuration in force. If it returns an error, the old configuration is still in force.
func (s *service) apply(cfg *config.Config) error {
	if err := checkStrictly(cfg, s.file.path()); err != nil {
		return err
	}
	// The expect file and the node name map are watched even if one of them turns out to be invalid below, so that
	// --watch-config notices when that file is repaired.
	s.followFabricFiles(cfg)
	fabricSettings, err := s.fabric.Load(cfg)
	if err != nil {
		return err
	}
	if err := s.listen(cfg); err != nil {
		return err
	}
	s.agent.Reload(cfg)
	s.fabric.Reload(fabricSettings)
	return nil
}

// followFabricFiles makes --watch-config also watch the expect file and the node name map, if this host is one of
// those that audit the whole fabric.
func (s *service) followFabricFiles(cfg *config.Config) {
	s.fabricEdits = nil
	if s.edits == nil || !s.fabric.Watches(cfg) {
		return
	}
	for _, path := range []string{cfg.Fabric.ExpectFile, cfg.Fabric.NodeNameMap} {
		if path != "" {
			edits := &configWatcher{path: path, log: s.log}
			edits.markHandled()
			s.fabricEdits = append(s.fabricEdits, edits)
		}
	}
}

// filesHaveChanged reads each file that --watch-config watches, and reports whether one has new content that has stayed
// the same for settledAfter reads. It is false while there is no content of the configuration file to reload.
func (s *service) filesHaveChanged() bool {
	_, anyChanged := s.edits.look()
	for _, edits := range s.fabricEdits {
		_, changed := edits.look()
		anyChanged = anyChanged || changed
	}
	configIsThere := s.edits.handled != nil
	return anyChanged && configIsThere
}
