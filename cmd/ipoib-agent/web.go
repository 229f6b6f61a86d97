package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/exporter-toolkit/web"
	"go.yaml.in/yaml/v2"
	"golang.org/x/net/netutil"
)

// These limits hold for HTTP and for the status socket. Further clients wait
// until a connection ends.
const (
	maxConnections = 1024
	writeTimeout   = 30 * time.Second
)

// A webServer serves HTTP wherever the configuration last said.
type webServer struct {
	handler http.Handler
	log     *slog.Logger

	address, webConfig string
	close              func()
}

func newWebServer(handler http.Handler, log *slog.Logger) *webServer {
	return &webServer{handler: handler, log: log, close: func() {}}
}

// listen moves the server, or fails and leaves it where it was.
func (s *webServer) listen(address, webConfig string) error {
	if err := checkWebConfig(webConfig); err != nil {
		return err
	}
	// Whether to speak TLS is settled when serving starts, so a file means a restart.
	if address == s.address && webConfig == "" && s.webConfig == "" {
		return nil
	}
	s.close() // first, since the new address may overlap the old
	err := s.start(address, webConfig)
	if err != nil {
		return errors.Join(err, s.start(s.address, s.webConfig))
	}
	s.address, s.webConfig = address, webConfig
	return nil
}

func (s *webServer) start(address, webConfig string) error {
	if s.close = func() {}; address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("metrics.listen: %s is already in use; stop what has it (another ipoib-agent?), or choose another address", address)
	} else if err != nil {
		return fmt.Errorf("metrics.listen: %w", err)
	}
	server := &http.Server{
		Handler: s.handler,
		BaseContext: func(net.Listener) context.Context {
			return context.WithValue(context.Background(), webConfigKey{}, webConfig)
		},
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelDebug), // a port scan is no news
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer listener.Close()
		err := web.Serve(netutil.LimitListener(listener, maxConnections), server, &web.FlagConfig{WebConfigFile: &webConfig}, s.log)
		if !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("HTTP has stopped", "error", err)
		}
	}()
	s.close = func() {
		server.Close()
		<-done
	}
	return nil
}

// webConfigKey finds, in a request's context, the file that it is served under.
type webConfigKey struct{}

// isAuthenticated reports whether the client has proved who it is. The toolkit has
// already refused a wrong password, but only if its file names users.
func isAuthenticated(r *http.Request) bool {
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return true
	}
	var settings struct {
		Users map[string]string `yaml:"basic_auth_users"`
	}
	path, _ := r.Context().Value(webConfigKey{}).(string)
	content, err := os.ReadFile(path)
	return err == nil && yaml.Unmarshal(content, &settings) == nil && len(settings.Users) > 0
}

func checkWebConfig(path string) error {
	if err := refuseSpecialFile(path); err != nil {
		return fmt.Errorf("metrics.web_config_file: %w", err)
	}
	if err := web.Validate(path); err != nil {
		return fmt.Errorf("metrics.web_config_file: %s: %w", path, err)
	}
	return nil
}
