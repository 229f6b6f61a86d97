package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"ipoib-agent/agent"
	"ipoib-agent/internal/base/answers"
)

// A statusServer listens on a Unix socket, and writes the agent's status as JSON to each client that connects. It reads
// nothing from clients, so every user may safely be allowed to connect.
type statusServer struct {
	agent   *agent.Agent
	log     *slog.Logger
	answers answers.Pool

	path    string
	file    fs.FileInfo // the socket that we made at path
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// listen opens the status socket at path in place of the old one, unless the daemon's own socket is still there. So it
// also replaces a socket that was deleted. An empty path only closes the old one. The agent's work does not depend on
// the socket, so a failure is only logged.
func (s *statusServer) listen(path string) {
	if path == s.path && s.inPlace() {
		return
	}
	s.close()
	if path == "" {
		return
	}
	listener, file, err := listenUnix(path)
	if err != nil {
		s.log.Warn("cannot make the status socket, so `status` will not work", "error", err)
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	s.path = path
	s.file = file
	s.stop = stop
	s.serving.Go(func() { s.serve(ctx, netutil.LimitListener(listener, maxConnections)) })
}

// inPlace reports whether the path still leads to our socket.
func (s *statusServer) inPlace() bool {
	file, err := os.Lstat(s.path)
	return err == nil && os.SameFile(file, s.file)
}

func listenUnix(path string) (net.Listener, fs.FileInfo, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, nil, err
	}
	// Take over the socket of a daemon that was killed, but not of one that runs.
	if conn, err := net.DialTimeout("unix", path, statusTimeout); err == nil {
		conn.Close()
		return nil, nil, fmt.Errorf("another daemon answers at %s", path)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		os.Remove(path)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, nil, err
	}
	file, err := os.Lstat(path)
	if err == nil {
		err = os.Chmod(path, 0o666)
	}
	if err != nil {
		listener.Close()
		return nil, nil, err
	}
	listener.SetUnlinkOnClose(false) // by the time of the close, another daemon may have its own socket at this path
	return listener, file, nil
}

func (s *statusServer) serve(ctx context.Context, listener net.Listener) {
	s.serving.Go(func() {
		<-ctx.Done()
		listener.Close()
	})
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(time.Second) // Accept fails when the process is out of file descriptors, so try again later
			continue
		}
		s.serving.Go(func() { s.answer(ctx, conn) })
	}
}

func (s *statusServer) answer(ctx context.Context, conn net.Conn) {
	ctx, hangUp := context.WithTimeout(ctx, writeTimeout)
	defer hangUp()
	context.AfterFunc(ctx, func() { conn.Close() })
	answer, err := s.answers.Make("status", func(w io.Writer) error { return s.agent.Snapshot().WriteJSON(w) })
	if err == nil {
		answer.Send(conn, hangUp)
	}
}

func (s *statusServer) close() {
	if s.path == "" {
		return
	}
	if s.inPlace() {
		os.Remove(s.path)
	}
	s.stop()
	s.serving.Wait()
	s.path = ""
}
