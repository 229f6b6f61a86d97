package among

import (
	"slices"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/judge/expect"
)

// An expect file can show faults that comparing the hosts with each other cannot, as when all hosts lack the same
// rail. Package expect judges the expect file. The functions here copy into the report those of its faults that
// concern the hosts of the set.

func (q *Question) forFile() expect.Question {
	inSet := map[string]bool{}
	for _, selector := range q.Hosts {
		for _, host := range selector.Hosts {
			inSet[hostlist.Key(host)] = true
		}
	}
	isInSet := func(host string) bool { return inSet[hostlist.Key(host)] }
	return expect.Question{File: q.Expect, PKey: q.PKey, Only: isInSet}
}

// codesOfFile returns the fault codes that the report takes over from the check against the expect file, apart from
// those for missing hosts and ports. With --rdma it leaves out the codes about broadcast groups.
func (j *judge) codesOfFile() []string {
	codes := []string{expect.PortSlow, expect.NotInPartition, expect.NotFull, expect.Slot0Differs, expect.RailsCrossed}
	if j.RDMA {
		return codes
	}
	return append(codes, expect.NoGroup, expect.PortTooSlow, expect.MTUTooSmall, expect.NotJoined)
}

// addFaultsOfFile adds to the report the faults with these codes that the check against the expect file has found,
// unless the report has them already. What that check could not decide goes to Report.Unjudged.
func (j *judge) addFaultsOfFile(codes ...string) {
	hasFault := map[[2]string]bool{} // the faults that the report has already, keyed by host and reason
	hasFaultAsAWhole := map[[2]string]bool{}
	for _, f := range j.report.Faults {
		hasFault[[2]string{f.Host, f.Reason}] = true
		if f.rail == "" {
			hasFaultAsAWhole[[2]string{f.Host, f.Reason}] = true
		}
	}
	for _, entry := range j.byFile.Unmet {
		if !slices.Contains(codes, entry.Code) {
			continue
		}
		f := Fault{Reason: entry.Code, PKey: entry.PKey, Message: entry.Message, Hint: entry.Hint, isSentence: true}
		hasPort := map[string]bool{}
		for _, port := range entry.Ports {
			host := j.spelling[hostlist.Key(port.Host)]
			if port.Adapter == "" || entry.Code == expect.Absent || entry.Code == expect.NoGroup {
				continue
			}
			hasPort[host] = true
			port.Number = max(port.Number, 1)
			if j.covers(host, port.Adapter, port.Number) && !hasFaultAsAWhole[[2]string{host, entry.Code}] {
				f.Port = port
				f.Host = host
				f.rail = railOf(port)
				j.add(f)
			}
		}
		for _, name := range entry.Hosts {
			host := j.spelling[hostlist.Key(name)]
			if !hasPort[host] && !hasFault[[2]string{host, entry.Code}] && j.covers(host, "", 0) {
				f.Port = expect.Port{Host: host}
				f.rail = ""
				j.add(f)
			}
		}
	}
	for _, entry := range j.byFile.Unjudged {
		if slices.Contains(codes, entry.Code) && entry.Code != expect.Absent {
			j.doubt(Fault{Reason: entry.Code, PKey: entry.PKey, Message: entry.Message, Hint: entry.Hint})
		}
	}
}
