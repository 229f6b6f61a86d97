package among

import "ipoib-agent/internal/fabric/hostset"

// A tie is half of a kind that has something which the other half lacks. Neither half is
// the measure of the other, so that is only a note.
type tie struct {
	rail  string // empty if it concerns whole hosts
	hosts []string
	what  string // such as "have mlx5_3"
}

func (j *judge) addTie(rail string, having []*hostset.Port, what string) {
	t := tie{rail: rail, what: what}
	for _, port := range having {
		t.hosts = append(t.hosts, port.Host.Name)
	}
	j.ties = append(j.ties, t)
}

// noteTies leaves out a rail that has a fault, since other evidence has then settled the tie.
func (j *judge) noteTies() {
	hasFault := map[string]bool{}
	for _, f := range j.report.Faults {
		hasFault[f.rail] = true
	}
	for _, t := range j.ties {
		if !hasFault[t.rail] {
			j.notef("only half of the like hosts %s: %s. Either half may be right; --expect can say which",
				t.what, foldHosts(t.hosts))
		}
	}
}
