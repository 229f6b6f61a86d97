package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// snapshotOf returns a file in which each port is in the default partition and in one other.
func snapshotOf(ports, partitions int) string {
	var nodes, groups []string
	members := make([][]string, partitions)
	for n := range ports {
		nodes = append(nodes, fmt.Sprintf(`{"node":"n%d","node_guid":"%[1]d","guid":"%[1]d","link":"4xEDR"}`, n+1))
		member := fmt.Sprintf(`{"guid":"%d","full":"yes","joined":"yes"}`, n+1)
		members[0] = append(members[0], member)
		if other := n % partitions; other != 0 {
			members[other] = append(members[other], member)
		}
	}
	var pkeys []string
	for n := range partitions {
		pkeys = append(pkeys, fmt.Sprint(0xffff-n))
		groups = append(groups, fmt.Sprintf(`{"pkey":%s,"group":{"rate_code":3,"mtu_code":4},"members":[%s]}`,
			pkeys[n], strings.Join(members[n], ",")))
	}
	return fmt.Sprintf(`{"format":"ipoib-agent fabric","version":1,"snapshot":{"from":{"device":"mlx5_0","port":1,`+
		`"guid":"1","pkeys":[%s]},"cables":[],"ports":[%s],"partitions":[%s]}}`,
		strings.Join(pkeys, ","), strings.Join(nodes, ","), strings.Join(groups, ","))
}

func TestSmallSnapshotsCannotTakeAllMemory(t *testing.T) {
	t.Parallel()
	compare := func(since, load string) result {
		const capped = `ulimit -d 524288 && exec "$0" fabric --since "$1" --load "$2"`
		return finish(t, exec.Command("sh", "-c", capped, lab.Binary(t), writeConfig(t, since), writeConfig(t, load)))
	}
	small := snapshotOf(2, 1)
	emptyCables := strings.Replace(small, `"cables":[`, `"cables":[`+strings.Repeat("{},", 12_000_000)+"{}", 1)
	compare(small, emptyCables).want(3, `limit of 400,000 "cables"`)
	compare(small, strings.Replace(small, `"n1"`, `"`+strings.Repeat("n", 200_000)+`"`, 1)).want(3, "limit of 1,024 bytes")
	compare(snapshotOf(20_000, 5000), small).want(3, "20,000 ports and 5,000 partitions")
	compare(snapshotOf(20_000, 1), snapshotOf(2, 5000)).want(3, "together with", "20,000 ports and 5,000 partitions")

	largeSite := snapshotOf(10_000, 501)
	compare(largeSite, largeSite).want(0, "Nothing has changed")
}
