package subnet

import (
	"fmt"
	"slices"
)

// An Answer is a truth value that may be unknown: Yes, No or Unknown.
type Answer uint8

// These are the values of an Answer. The zero value is Unknown.
const (
	Unknown Answer = iota
	No
	Yes
)

var answerWords = []string{Unknown: "unknown", No: "no", Yes: "yes"}

// AnswerOf converts true to Yes and false to No.
func AnswerOf(yes bool) Answer {
	if yes {
		return Yes
	}
	return No
}

// MarshalText writes the answer as a word, such as "yes".
func (a Answer) MarshalText() ([]byte, error) { return []byte(answerWords[a]), nil }

// UnmarshalText reads what MarshalText wrote.
func (a *Answer) UnmarshalText(word []byte) error {
	n := slices.Index(answerWords, string(word))
	if n < 0 {
		return fmt.Errorf("the answer %.20q makes no sense", word)
	}
	*a = Answer(n)
	return nil
}
