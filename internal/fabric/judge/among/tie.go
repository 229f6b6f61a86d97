package among

import "ipoib-agent/internal/fabric/hostset"

// A tie records that exactly half of the hosts of a kind have something that the other half lacks. There is no
// majority that says which half is right, so a tie is a note and not a fault.
type tie struct {
	rail  string // the rail that the hosts differ on; empty if they differ as whole hosts
	hosts []string
	what  string // words for what half of the hosts do, such as "have mlx5_3"
}

func (j *judge) addTie(rail string, having []*hostset.Port, what string) {
	t := tie{rail: rail, what: what}
	for _, port := range having {
		t.hosts = append(t.hosts, port.Host.Name)
	}
	j.ties = append(j.ties, t)
}

// noteTies adds a note for each tie. It leaves out a tie on a rail that has a fault, since other evidence has then
// shown which half is right.
func (j *judge) noteTies() {
	hasFault := map[string]bool{}
	for _, f := range j.report.Faults {
		hasFault[f.rail] = true
	}
	advice := "--expect can say which"
	if j.Expect != nil {
		advice = "the expect file finds no fault with either"
	}
	for _, t := range j.ties {
		if !hasFault[t.rail] {
			j.notef("only half of the like hosts %s: %s. Either half may be right; %s", t.what, foldHosts(t.hosts), advice)
		}
	}
}
