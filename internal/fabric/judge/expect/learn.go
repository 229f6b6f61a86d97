package expect

import (
	"errors"
	"fmt"
	"io"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
)

// ErrPartialView is wrapped in Learn's error if the snapshot shows only a part of the fabric, so that the expect file
// would be incomplete.
var ErrPartialView = errors.New("the view of the fabric is partial, so no expect file was written")

// A learner writes an expect file that describes a fabric as it is now.
type learner struct {
	model *subnet.Model
	names *Names
	out   tomlWriter
}

// LearnNeeds returns the facts that must be queried from the SA, so that Learn can write a complete expect file.
func LearnNeeds(m *subnet.Model) []subnet.Need {
	needs := subnet.Everything(m)
	for _, pkey := range m.OwnPKeys() {
		// If the querying port is only a limited member, the SA gives it paths only to the partition's full members. So
		// the membership of each port must be queried separately.
		if !m.From.IsFull(pkey) {
			needs = append(needs, subnet.Need{PKey: pkey, Ports: m.Ports, Member: true, Joined: true})
		}
	}
	return needs
}

// Learn writes an expect file that describes the fabric as it is now, faults included. The same fabric always gives the
// same text. If the snapshot may lack ports, switches or members of a partition that it shows, Learn writes nothing and
// returns ErrPartialView. Partitions and links between switches that it cannot see are only left out, with a comment.
func Learn(w io.Writer, m *subnet.Model) error {
	if doubt := doubtOfView(m); doubt != nil {
		return fmt.Errorf("%w: %s", ErrPartialView, doubt.Sentences())
	}
	l := &learner{model: m, names: NewNames(m)}
	l.out.comment("From `ipoib-agent fabric --learn`. It accepts today's faults, and lacks the hosts that are off.")
	l.writeCounts()
	l.writeHosts()
	l.writePartitions()
	if l.out.keys == 0 {
		return errors.New("the fabric has no switch and no host with a name, so there is nothing to expect")
	}
	_, err := io.WriteString(w, l.out.String())
	return err
}

func doubtOfView(m *subnet.Model) *finding.Finding {
	if doubt := m.Doubt(subnet.AllPorts | subnet.AllSwitches | subnet.Links | subnet.Steady); doubt != nil {
		return doubt
	}
	if len(m.Latecomers()) > 0 {
		return &finding.Finding{Message: "a port came up during the run", Hint: "try again"}
	}
	if m.From.Keyed && !m.Shows(subnet.AllTables) {
		return m.Doubt(subnet.AllTables)
	}
	for _, pkey := range m.PKeys() {
		topics := subnet.AllMembers | subnet.AllFullness
		if m.From.IsIn(pkey) {
			topics |= subnet.ItsGroup | subnet.AllJoins
		}
		if doubt := m.DoubtIn(pkey, topics); doubt != nil {
			return doubt
		}
	}
	return nil
}

func (l *learner) writeCounts() {
	have := takeCensus(l.model)
	if have.switches > 0 {
		l.out.set("switches", have.switches)
	}
	if doubt := l.model.Doubt(subnet.AllCables); doubt != nil {
		l.out.comment("There may be more links: " + doubt.Message + ".")
	}
	if have.links > 0 {
		l.out.set("switch_links", have.links)
	}
	if managers := countManagers(l.model); managers > 0 {
		l.out.set("subnet_managers", managers)
	}
}

// writeNameless writes a comment that lists the ports which have no usable host name, and so cannot be in a [[hosts]]
// entry.
func (l *learner) writeNameless(ports []*subnet.Port) {
	if len(ports) == 0 {
		return
	}
	l.out.blank()
	l.out.comment(fmt.Sprintf("%s no host name, or one that several machines have, and so no entry. "+
		"`ipoib-agent fabric --names` lists them all, for a node name map.",
		text.Count(len(ports), "port has", "ports have")))
	for _, word := range l.names.wordEach(ports) {
		l.out.line("#   " + word)
	}
}
