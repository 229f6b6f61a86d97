package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/exporter-toolkit/web"
	"golang.org/x/net/netutil"

	"ipoib-agent/internal/base/access"
	"ipoib-agent/internal/base/secret"
	"ipoib-agent/internal/base/source"
)

// These limits apply both to the HTTP server and to the status socket. While maxConnections connections are open, a
// further client waits until one of them ends.
const (
	maxConnections = 1024
	writeTimeout   = 30 * time.Second
)

// A webServer runs the daemon's HTTP server, and restarts it when a reload changes the address to listen on or may have
// changed the TLS settings.
type webServer struct {
	handler http.Handler
	log     *slog.Logger

	address, webConfig string
	close              func()
}

func newWebServer(handler http.Handler, log *slog.Logger) *webServer {
	return &webServer{handler: handler, log: log, close: func() {}}
}

// listen starts the HTTP server at address, in place of the running one; an empty address only stops that one. If the
// start fails, it returns the error and serves at the old address again.
func (s *webServer) listen(address, webConfig string) error {
	if err := checkWebConfig(webConfig); err != nil {
		return err
	}
	// Prometheus's exporter toolkit decides whether to use TLS only when it starts to serve. So if a web
	// configuration file is or was in use, the server is always restarted, since that file may have changed.
	if address == s.address && webConfig == "" && s.webConfig == "" {
		return nil
	}
	s.close() // this comes first, because the new address may overlap the old one
	err := s.start(address, webConfig)
	if err != nil {
		return errors.Join(err, s.start(s.address, s.webConfig))
	}
	s.address = address
	s.webConfig = webConfig
	return nil
}

func (s *webServer) start(address, webConfig string) error {
	s.close = func() {}
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("metrics.listen: %s is already in use; "+
			"stop what has it (another ipoib-agent?), or choose another address", address)
	}
	if err != nil {
		return fmt.Errorf("metrics.listen: %w", err)
	}
	server := &http.Server{
		Handler:        access.Restrict(s.handler),
		BaseContext:    func(net.Listener) context.Context { return access.UnderWebConfig(webConfig) },
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelDebug), // a port scan is not worth a warning
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer listener.Close()
		limited := netutil.LimitListener(listener, maxConnections)
		err := web.Serve(limited, server, &web.FlagConfig{WebConfigFile: &webConfig}, s.log)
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

func checkWebConfig(path string) error {
	if err := source.RefuseSpecialFile(path); err != nil {
		return fmt.Errorf("metrics.web_config_file: %w", err)
	}
	if err := web.Validate(path); err != nil {
		return fmt.Errorf("metrics.web_config_file: %s: %w", path, secret.HideIn(err))
	}
	return nil
}
