package main

import (
	"bytes"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	maxQueuedLines = 1024
	flushTimeout   = time.Second
)

// A logQueue buffers the daemon's log lines and writes them in the background, so that the daemon does not block when
// nobody reads its log. When the buffer is full it drops lines, and later logs how many.
type logQueue struct {
	lines   chan []byte
	lost    atomic.Int64
	closing chan struct{}
	closed  chan struct{}
}

// newLogQueue returns a logQueue, and starts the goroutine that writes its lines to out. format is used for the queue's
// own warning that lines were dropped.
func newLogQueue(out io.Writer, format logFormat) *logQueue {
	q := &logQueue{lines: make(chan []byte, maxQueuedLines), closing: make(chan struct{}), closed: make(chan struct{})}
	go q.drain(out, format(out, slog.LevelWarn))
	return q
}

// Write queues one log line, and never blocks. If the queue is full, it drops the line and counts it as lost, but still
// reports success.
func (q *logQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.lost.Add(1)
	}
	return len(line), nil
}

func (q *logQueue) drain(out io.Writer, direct *slog.Logger) {
	defer close(q.closed)
	var reported int64
	for {
		select {
		case line := <-q.lines:
			if _, err := out.Write(line); err != nil {
				q.lost.Add(1)
			} else if lost := q.lost.Load(); lost > reported && len(q.lines) == 0 {
				direct.Warn("some log lines were lost, because the log did not take them", "lines", lost-reported)
				reported = lost
			}
		case <-q.closing:
			if len(q.lines) == 0 {
				return
			}
		}
	}
}

// close waits until the queued lines have been written, but for no longer than flushTimeout.
func (q *logQueue) close() {
	close(q.closing)
	select {
	case <-q.closed:
	case <-time.After(flushTimeout):
	}
}

func (q *logQueue) metrics() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "ipoib_agent_log_lines_lost_total",
		Help: "Log lines that were lost because the log was full or closed.",
	}, func() float64 { return float64(q.lost.Load()) }))
	return registry
}
