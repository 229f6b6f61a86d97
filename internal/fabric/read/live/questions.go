package live

import (
	"sync"
	"sync/atomic"

	"ipoib-agent/internal/fabric/subnet"
)

// A question is one SA request about one port in one partition, such as whether the port has joined the group.
type question struct {
	sheet *sheet
	port  *subnet.Port
	// answer points to the entry that collects the SA's answers about this port in this partition.
	answer  *subnet.Member
	outcome outcome
}

// An outcome says whether a path query is still unanswered, was answered, or was skipped.
type outcome int

const (
	open outcome = iota
	answered
	spared // the query was not sent, because the limit on lines in OpenSM's log had been reached
)

func questionsAbout(sheet *sheet, ports []*subnet.Port) []*question {
	questions := make([]*question, len(ports))
	for i, port := range ports {
		questions[i] = &question{sheet: sheet, port: port, answer: sheet.answer(port.GUID)}
	}
	return questions
}

// putAll calls put, which sends one SA request, for each question, several at a time, and returns the last error. After
// mostFailures failures in a row it stops, and every later call returns that error without sending anything.
func (s *survey) putAll(questions []*question, put func(*question) error) error {
	const mostFailures = 16
	if len(questions) == 0 {
		return nil
	}
	if s.stopped != nil {
		return s.stopped
	}
	s.Progress.Total.Add(int64(len(questions)))
	var (
		next, failures atomic.Int64
		lastErr        atomic.Pointer[error]
		workers        sync.WaitGroup
	)
	for range s.sa.Workers {
		workers.Go(func() {
			for failures.Load() < mostFailures {
				i := int(next.Add(1)) - 1
				if i >= len(questions) {
					return
				}
				if err := put(questions[i]); err != nil {
					failures.Add(1)
					lastErr.Store(&err)
				} else {
					failures.Store(0)
				}
				s.Progress.Done.Add(1)
			}
		})
	}
	workers.Wait()
	if lastErr.Load() == nil {
		return nil
	}
	if failures.Load() >= mostFailures {
		s.stopped = *lastErr.Load()
	}
	return *lastErr.Load()
}
