package guest_test

import (
	"fmt"
	"slices"
	"testing"
)

// A case mostly waits for pings that fail, so several guests together are faster
// than one. Each process has one guest, and the cases are dealt out in turn.
var share = part{number: 1, of: 1}

// A part is the value of -part.
type part struct {
	number, of int
	cases      []string // the names of those that have asked for a host, in their order
}

func (p *part) String() string { return fmt.Sprintf("%d/%d", p.number, p.of) }

func (p *part) Set(value string) error {
	if _, err := fmt.Sscanf(value, "%d/%d", &p.number, &p.of); err != nil || p.number < 1 || p.number > p.of {
		return fmt.Errorf("%q is not a part such as 2/3", value)
	}
	return nil
}

// skipOthers skips a case that belongs to another part.
func (p *part) skipOthers(t *testing.T) {
	if !slices.Contains(p.cases, t.Name()) {
		p.cases = append(p.cases, t.Name())
	}
	if number := slices.Index(p.cases, t.Name())%p.of + 1; number != p.number {
		t.Skipf("this case is in -part %d/%d", number, p.of)
	}
}
