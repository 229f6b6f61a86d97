package reach

import (
	"fmt"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
)

// findFailingPorts checks the remaining ports of two hosts that can talk through one pair of ports, and adds a
// finding for each port that should work but does not. A port that fails in several partitions is reported once.
func (j *judge) findFailingPorts(outcomes []*outcome) {
	for _, e := range j.Ends() {
		for _, missing := range j.missing[e] {
			if !missing.told && (j.PKey == 0 || missing.standingIn(j.PKey).Member != subnet.No) {
				j.find(portFails, missing.message, missing.hint)
				j.markAsTold(missing)
			}
		}
	}
	named := map[*pair.Port]bool{}
	for _, o := range outcomes {
		if o.verdict.Reason != mcast.OK {
			continue
		}
		for _, ports := range o.Pairs[1:] {
			x := j.exam(o.Partition, ports)
			verdict := decisive(x.layers())
			port := x.suspect()
			if named[port] || verdict.Reason == mcast.OK || !x.isDue(port) {
				continue
			}
			named[port] = true
			if verdict.failed() {
				j.find(portFails, verdict.Message, verdict.hint)
			} else {
				j.notef("%s was not judged in %v: %s", j.who(port), o.PKey, verdict.Message)
			}
		}
	}
	j.noteIdlePorts(outcomes[0], named)
}

// suspect returns the port of the pair that is blamed if the pair cannot talk. Each pair other than the best one was
// formed to test one port against a partner on the other host, and the suspect is that tested port.
func (x exam) suspect() *pair.Port {
	from, to := x.ports.From, x.ports.To
	if from == x.partition.Best().From || x.Uses(from, x.pkey) && !x.Uses(to, x.pkey) {
		return to
	}
	return from
}

// isDue reports whether a port is expected to work in the partition, so that its failure there counts as a fault.
func (x exam) isDue(port *pair.Port) bool {
	wanted := x.Wanted(port, x.pkey)
	member := x.standing(port).Member
	switch {
	case x.Uses(port, x.pkey), wanted.Joined == subnet.Yes:
		return true
	case member == subnet.No:
		return wanted.Member == subnet.Yes
	}
	return member == subnet.Yes && x.ShouldUse(port, x.pkey)
}

// noteIdlePorts adds, for each of the two hosts, a note that lists its ports which may be members of the partition but
// have not joined its group (for RDMA, lack its P_Key in slot 0). It skips the ports in named, which the report has
// already mentioned.
func (j *judge) noteIdlePorts(o *outcome, named map[*pair.Port]bool) {
	how := fmt.Sprintf("in the group of %v", o.PKey)
	if j.RDMA {
		how = fmt.Sprintf("with %v in slot 0", o.PKey)
	}
	for _, e := range j.Ends() {
		var idle []string
		for _, port := range e.Ports {
			if !named[port] && !j.Uses(port, o.PKey) && j.Standing(port, o.PKey).Member != subnet.No {
				idle = append(idle, port.Rail())
			}
		}
		if idle != nil {
			j.notef("%s has ports that are not %s, and nothing says that they should be: %s",
				j.hostOf(e.Ports[0]), how, hostlist.Describe(idle))
		}
	}
}
