package capture

import (
	"errors"
	"io/fs"
	"syscall"
)

var errNotAsked = errors.New("the saved check did not ask for it")

// answers holds the saved results of one kind of query to the host, such as reading a file. The map's key is the
// subject of the query, such as the file's path.
type answers[T any] map[string]answer[T]

type answer[T any] struct {
	Value T             `json:"value,omitzero"`
	Error string        `json:"error,omitempty"`
	Errno syscall.Errno `json:"errno,omitempty"` // Linux's error number, so that errors.Is works on a replayed error
}

// to returns the saved answer to a question, which is the subject of a query, such as a file's path. If none is saved,
// a Capture that is recording calls ask and saves the result, and a replay returns errNotAsked. So a repeated question
// always gets the first answer.
func (all *answers[T]) to(c *Capture, question string, ask func() (T, error)) (none T, _ error) {
	c.mu.Lock()
	a, known := (*all)[question]
	c.mu.Unlock()
	switch {
	case known:
		return a.result()
	case !c.recording:
		return none, errNotAsked
	}

	a = newAnswer(ask()) // the lock is not held, since ask may hang
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, raced := (*all)[question]; raced {
		return earlier.result()
	}
	if *all == nil {
		*all = make(answers[T])
	}
	(*all)[question] = a
	return a.result()
}

func newAnswer[T any](value T, err error) answer[T] {
	a := answer[T]{Value: value}
	if err != nil {
		a.Error = err.Error()
		if !errors.As(err, &a.Errno) && errors.Is(err, fs.ErrNotExist) {
			a.Errno = syscall.ENOENT
		}
	}
	return a
}

func (a answer[T]) result() (T, error) {
	if a.Error == "" {
		return a.Value, nil
	}
	return a.Value, savedError{a.Error, a.Errno}
}

type savedError struct {
	text  string
	errno syscall.Errno
}

func (e savedError) Error() string { return e.text }

func (e savedError) Unwrap() error { return e.errno }
