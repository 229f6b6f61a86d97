package mcast

import (
	"fmt"
	"slices"

	"ipoib-agent/internal/base/finding"
)

// WarningCodes returns the code of every warning.
func WarningCodes() (codes []WarningCode) {
	for _, row := range warnings {
		codes = append(codes, row.code)
	}
	return codes
}

// CodeOf returns a finding's Code as a WarningCode. It does not check that the code is a known one.
func CodeOf(f finding.Finding) WarningCode { return WarningCode(f.Code) }

// Warning returns a finding with this code, for which check exits 1.
func (c WarningCode) Warning(message, hint string) finding.Finding {
	return finding.Finding{Code: string(c), Severity: finding.Warning, Message: message, Hint: hint}
}

// Critical returns a finding with this code, for which check exits 2. It is for a fault that keeps an IP
// address from working.
func (c WarningCode) Critical(message, hint string) finding.Finding {
	return finding.Finding{Code: string(c), Severity: finding.Critical, Message: message, Hint: hint}
}

// note returns a finding with this code and the severity OK, which informs the user without reporting a fault.
func (c WarningCode) note(message string) finding.Finding {
	return finding.Finding{Code: string(c), Severity: finding.OK, Message: message}
}

// IfOnlyRDMA returns a sentence for a hint, which tells the user how to silence this warning on a host that uses RDMA
// but not IP.
func (c WarningCode) IfOnlyRDMA() string {
	return fmt.Sprintf("If the host uses only RDMA, set `ignore_warnings = [%q]`", c)
}

// In reports whether any of the findings has the code.
func (c WarningCode) In(all []finding.Finding) bool {
	return slices.ContainsFunc(all, func(f finding.Finding) bool { return CodeOf(f) == c })
}

// NeedsPast reports whether the warning can depend on what happened earlier. A running daemon can then find it
// where a single run of check cannot.
func (c WarningCode) NeedsPast() bool {
	n := c.rowNumber()
	return n >= 0 && warnings[n].needsPast
}

// PingMayFail reports whether the fault that this warning names can stop IP traffic, rather than only slow it or put it
// at risk. It is also true for a code that this release does not know.
func (c WarningCode) PingMayFail() bool {
	n := c.rowNumber()
	return n < 0 || warnings[n].pingMayFail
}

// rowNumber returns the code's place in the table of warnings, or -1.
func (c WarningCode) rowNumber() int {
	return slices.IndexFunc(warnings, func(row warningRow) bool { return row.code == c })
}

// A WarningSet is a set of warning codes. The zero WarningSet is empty.
type WarningSet uint64

// With returns the set with one more code. A code that is not known adds nothing.
func (s WarningSet) With(code WarningCode) WarningSet {
	if n := code.rowNumber(); n >= 0 {
		s |= 1 << n
	}
	return s
}

// Has reports whether a code is in the set.
func (s WarningSet) Has(code WarningCode) bool { return s != 0 && s&WarningSet(0).With(code) != 0 }
