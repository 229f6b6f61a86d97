package live

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/sa"
)

// A question is about one member of one partition.
type question struct {
	pkey   sa.PKey
	member *subnet.Member
}

// askMembers puts the questions that take one request for each port.
func (r *reader) askMembers(ctx context.Context) {
	var joins, fullness []question
	index := subnet.NewModel(r.Snapshot)
	wanted := r.wantedPorts(index)
	for _, p := range r.Partitions {
		asksJoins := p.Group != nil
		if asksJoins && r.MaxQuestions > 0 && len(joins)+len(p.Members) > r.MaxQuestions {
			r.Gaps, asksJoins = append(r.Gaps, subnet.Gap{Kind: subnet.JoinsNotAsked, PKey: p.PKey}), false
		}
		asksFullness := !r.Quiet && r.Fullness != nil && r.Fullness(p.PKey)
		for i, m := range p.Members {
			if wanted[m.GUID] && asksJoins {
				joins = append(joins, question{p.PKey, &p.Members[i]})
			}
			if wanted[m.GUID] && asksFullness && m.Full == subnet.Unknown {
				fullness = append(fullness, question{p.PKey, &p.Members[i]})
			}
		}
	}
	r.Progress.Total.Store(int64(len(joins) + len(fullness)))

	r.askJoins(ctx, joins)
	// Only a full member has a path to itself.
	r.got(r.askAll(fullness, func(q question) error {
		port := query.Endpoint{GUID: q.member.GUID, LID: index.Port(q.member.GUID).LID}
		path, err := r.sa.PathBetween(ctx, port, port, q.pkey)
		if err == nil {
			q.member.Full = subnet.AnswerOf(path != nil)
		}
		return err
	}), subnet.NoFullnessAnswers, 0)

	for _, q := range fullness {
		if q.member.Full == subnet.No {
			r.From.Logged++
		}
	}
	for _, p := range r.Partitions {
		if p.OnlyJoined {
			r.keepJoined(p)
		}
	}
	r.askSpot(ctx, index, r.MaxQuestions-len(joins))
}

func (r *reader) askJoins(ctx context.Context, questions []question) {
	r.got(r.askAll(questions, func(q question) error {
		joined, err := r.sa.Joined(ctx, q.pkey, q.member.GUID)
		if err == nil {
			q.member.Joined = subnet.AnswerOf(joined)
		}
		return err
	}), subnet.NoJoinAnswers, 0)
}

// askSpot asks about the hosts that are in no group so far, in the partitions that were
// skipped, as far as the budget allows. Only then is it known that they have no IPoIB.
func (r *reader) askSpot(ctx context.Context, index *subnet.Model, most int) {
	if !r.Lacks(subnet.JoinsNotAsked) || r.Lacks(subnet.NoJoinAnswers) {
		return
	}
	found := map[subnet.Machine]bool{}
	for _, p := range r.Partitions {
		for _, m := range p.Members {
			if m.Joined == subnet.Yes {
				found[index.MachineOf(index.Port(m.GUID))] = true
			}
		}
	}
	sought := slices.DeleteFunc(slices.Clone(r.Ports), func(port *subnet.Port) bool { return found[index.MachineOf(port)] })
	var questions []question
	for _, p := range r.Partitions {
		if p.Group == nil || p.Members != nil || len(questions)+len(sought) > most {
			continue
		}
		p.Spot = make([]subnet.Member, len(sought))
		for i, port := range sought {
			p.Spot[i].GUID, questions = port.GUID, append(questions, question{p.PKey, &p.Spot[i]})
		}
	}
	r.askJoins(ctx, questions)
}

// keepJoined drops the ports that were only guessed to be members.
func (r *reader) keepJoined(p *subnet.Partition) {
	if slices.ContainsFunc(p.Members, func(m subnet.Member) bool { return m.Joined == subnet.Unknown }) {
		p.Members = nil
		return
	}
	p.Members = slices.DeleteFunc(p.Members, func(m subnet.Member) bool { return m.Joined == subnet.No && m.GUID != r.From.GUID })
}

// wantedPorts has all ports of each host that is looked at, because one that is
// in the group excuses the others.
func (r *reader) wantedPorts(index *subnet.Model) map[sa.GUID]bool {
	machines, wanted := map[subnet.Machine]bool{}, make(map[sa.GUID]bool, len(r.Ports))
	for _, port := range r.Ports {
		if r.Nodes(port.Node) {
			machines[index.MachineOf(port)] = true
		}
	}
	for _, port := range r.Ports {
		wanted[port.GUID] = machines[index.MachineOf(port)]
	}
	return wanted
}

// askAll gets the answers that it can, and returns the last error. It gives up
// when many questions in a row have failed.
func (r *reader) askAll(questions []question, ask func(question) error) (lastErr error) {
	const maxFailures = 16
	var (
		next, failures atomic.Int64
		mu             sync.Mutex
		workers        sync.WaitGroup
	)
	for range r.sa.Workers {
		workers.Go(func() {
			for failures.Load() < maxFailures {
				i := int(next.Add(1)) - 1
				if i >= len(questions) {
					return
				}
				if err := ask(questions[i]); err == nil {
					failures.Store(0)
				} else {
					failures.Add(1)
					mu.Lock()
					lastErr = err
					mu.Unlock()
				}
				r.Progress.Done.Add(1)
			}
		})
	}
	workers.Wait()
	return lastErr
}
