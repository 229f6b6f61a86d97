// Package finding has what the reports of all commands share: what was found, how
// much it matters, and the words for each remedy.
package finding

import "strings"

// A Finding is one problem or observation in a command's report, with its severity and a hint on what to do about it.
type Finding struct {
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`        // what was seen, with no capital and no full stop
	Hint     string   `json:"hint,omitempty"` // what to do
}

// Sentences returns the message and the hint as one text, with no full stop at its end.
func (f Finding) Sentences() string {
	if f.Hint == "" {
		return f.Message
	}
	return f.Message + ". " + strings.ToUpper(f.Hint[:1]) + f.Hint[1:]
}

// Worst returns the highest-ranking severity among the findings (see Severity.Outranks), or OK if there are none.
func Worst(findings []Finding) Severity {
	worst := OK
	for _, f := range findings {
		if f.Severity.Outranks(worst) {
			worst = f.Severity
		}
	}
	return worst
}
