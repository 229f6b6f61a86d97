package agent

import (
	"fmt"
	"strconv"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// These describe the metrics about the host's slowest port in each partition. They let an alert rule read one series
// for each host and partition, instead of combining the series of all ports in PromQL.
var (
	slowestRank = ofGroup("slowest_port_rate_rank",
		"The port_rate_rank of the host's slowest port in the partition.", "subnet_prefix", "sm_lid")
	slowestRate = ofGroup("slowest_port_rate_bytes_per_second",
		"The nominal rate of that port.", "subnet_prefix", "sm_lid")
	slowestMinimum = ofGroup("slowest_port_min_group_rate_bytes_per_second",
		"The min_group_rate that is configured for that port.", "subnet_prefix", "sm_lid")
)

// A partitionID identifies a partition by its P_Key and its subnet, since two subnets may use the same P_Key.
type partitionID struct {
	prefix uint64
	smLID  uint16
	pkey   sa.PKey
}

type portInGroup struct {
	port  *mcast.Port
	group *groupReport
}

// slowestPorts returns this host's slowest port in each partition; of equal ports, it takes the first. It leaves out a
// port that has no subnet manager or no known rate, that lacks the P_Key, or whose group the agent skips.
func slowestPorts(ports []portReport) map[partitionID]portInGroup {
	slowest := map[partitionID]portInGroup{}
	for n := range ports {
		port := &ports[n].port
		if port.SMLID == 0 || port.Rate().Rank() == 0 {
			continue
		}
		for i := range ports[n].groups {
			g := &ports[n].groups[i]
			if g.facts.PKey == 0 || g.Action == mcast.Skip || g.Reason == mcast.PKeyMissing {
				continue
			}
			id := partitionID{port.GID.Prefix(), port.SMLID, g.facts.PKey}
			other, found := slowest[id]
			if !found || port.Rate().Rank() < other.port.Rate().Rank() {
				slowest[id] = portInGroup{port, g}
			}
		}
	}
	return slowest
}

func (s series) partitions(ports []portReport) {
	for id, slowest := range slowestPorts(ports) {
		port := slowest.port
		out := s.with(label(port.Device), strconv.Itoa(port.Number), id.pkey.String(),
			formatPrefix(id.prefix), strconv.Itoa(int(id.smLID)))
		out.gauge(slowestRank, float64(port.Rate().Rank()))
		out.known(slowestRate, port.Gbps*bytesPerGbit)
		out.known(slowestMinimum, slowest.group.policy.MinRate.Gbps()*bytesPerGbit)
	}
}

func formatPrefix(prefix uint64) string { return fmt.Sprintf("0x%016x", prefix) }
