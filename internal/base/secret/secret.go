// Package secret keeps the fabric's keys out of messages. People paste a line of
// opensm.conf into the wrong file, or name the key's file where another belongs.
// An error that repeated such input would put the key in the log and on /status.
package secret

import (
	"fmt"
	"regexp"
)

// placeholder stands in a message for a number that could be a key.
const placeholder = "<hidden>"

// keyName matches the names that opensm.conf and UFM give to their keys. A P_Key
// and a Q_Key are no secrets.
const keyName = `\b(?:sa|sm|m|cc|vs|n2n|am)[_-]?key(?:_seed)?\b`

var (
	name = regexp.MustCompile(`(?i)` + keyName)

	// namedKey matches the name of a secret key and the number after it, as in "sa_key 1". Such a number is hidden even
	// if it is short.
	namedKey = regexp.MustCompile(`(?i)(` + keyName + `(?:\\[tr"]|[ \t=:"'])*)(?:0x\w*|[0-9a-f]*\d\w*)`)

	// longNumber matches a number that is hidden wherever it stands, because it is longer than a P_Key, a LID or a
	// usual count.
	longNumber = regexp.MustCompile(`(?i)0x[0-9a-f_]{5,}|\b\d{6,}\b|[0-9a-f]{12,}|\b[0-9a-f]{8,}\b`)

	wholeKey = regexp.MustCompile(`(?i)^(?:` + keyName + `|0x[0-9a-f]+|[0-9a-f]{16}|\d{10,20})$`)
)

// Hide returns s with "<hidden>" in place of each number that could be a secret key of the fabric, such as the SA's. A
// GUID looks like such a key, so it is hidden too.
func Hide(s string) string {
	s = namedKey.ReplaceAllString(s, "${1}"+placeholder)
	return longNumber.ReplaceAllLiteralString(s, placeholder)
}

// Is reports whether a whole word is the name of one of the fabric's secret keys, such as sa_key, or a number that
// looks like such a key. It is false for plausible host names, even one of hexadecimal digits such as c0ffee01.
func Is(word string) bool { return wholeKey.MatchString(word) }

// IsNamed reports whether s contains the name of one of the fabric's secret keys, such as sa_key.
func IsNamed(s string) bool { return name.MatchString(s) }

// Quote returns the beginning of some input in quotes, for an error message. The
// result is safe for a terminal, and has nothing that could be a key.
func Quote(input string) string {
	// Keys are hidden before the text is cut, since half a key may look harmless.
	const searched = 4096
	return fmt.Sprintf("%.60q", Hide(input[:min(len(input), searched)]))
}

// HideIn wraps err in an error whose message hides the numbers that could be secret keys, as Hide does. It returns nil
// for nil.
func HideIn(err error) error {
	if err == nil {
		return nil
	}
	return hiddenError{err}
}

type hiddenError struct{ cause error }

func (e hiddenError) Error() string { return Hide(e.cause.Error()) }
func (e hiddenError) Unwrap() error { return e.cause }
