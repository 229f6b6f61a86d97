package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"ipoib-agent/agent"
)

// A statusServer writes the snapshot to whoever connects. It reads nothing, so
// it is safe to open to every user.
type statusServer struct {
	agent *agent.Agent
	log   *slog.Logger

	listener net.Listener
	done     chan struct{}
}

// listen moves the socket. The agent's work does not depend on it, so a failure is only logged.
func (s *statusServer) listen(path string) {
	if s.listener != nil && s.listener.Addr().String() == path {
		return
	}
	if s.close(); path == "" {
		return
	}
	listener, err := listenUnix(path)
	if err != nil {
		s.log.Warn("cannot make the status socket, so `status` will not work", "error", err)
		return
	}
	s.listener, s.done = listener, make(chan struct{})
	go s.serve()
}

func listenUnix(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Take over the socket of a daemon that was killed, but not of one that runs.
	if conn, err := net.DialTimeout("unix", path, statusTimeout); err == nil {
		conn.Close()
		return nil, fmt.Errorf("another daemon answers at %s", path)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		os.Remove(path)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// serve takes one client at a time, which bounds what any user can make it do.
func (s *statusServer) serve() {
	defer close(s.done)
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(time.Second) // out of descriptors, which may pass
			continue
		}
		if conn.SetDeadline(time.Now().Add(time.Second)) == nil {
			_ = s.agent.Snapshot().WriteJSON(conn) // it fails only if the client has gone
		}
		conn.Close()
	}
}

func (s *statusServer) close() {
	if s.listener != nil {
		s.listener.Close()
		<-s.done
		s.listener = nil
	}
}
