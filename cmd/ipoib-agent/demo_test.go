package main

import (
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

func TestDemoAnswersTheFourQuestions(t *testing.T) {
	rest := call(t, "demo").want(0).stdout
	_, example, _ := strings.Cut(lab.ReadFile(t, "../../docs/reach.md"), "```\n$ ")
	example, _, _ = strings.Cut(example, "```")
	if example == "" || !strings.Contains(rest, example) {
		t.Errorf("the demo does not print the manual's example:\n%s", example)
	}
	for _, scene := range []string{
		"1. Does IP work here?", "OK: in 1 of 1 groups", "CRITICAL: ib0: port_too_slow (10 vs 40 Gb/s)", "it has lost 3 of 4 lanes",
		"2. Why can A not reach B?", "CRITICAL: node3 cannot reach node4", "both_limited", "--add 0x0002c90300000012 --diff", "--add 0x0002c90300000013 --diff",
		"3. Who is out, and what has vanished?", "node2 mlx5_0 port 1  1xQDR (10 Gb/s)  to leaf1 port 2",
		"4. Why does a job hang", "WARNING: 32 hosts can talk in 0x8021", "gpu[001-006,008-018,020-032]",
		"PKEY not_in_partition: gpu019 mlx5_3", "GONE port_missing: gpu007 mlx5_5",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, scene); !found {
			t.Fatalf("%q is missing, or out of order", scene)
		}
	}
}
