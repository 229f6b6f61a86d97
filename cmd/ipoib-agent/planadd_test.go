package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

// topologyOf has a node for each description. Node n has the GUID 0xn0, and its
// port the GUID 0xn1. The first node has a second port.
func topologyOf(t *testing.T, descriptions ...string) string {
	leaf := "Switch 36 \"S-1000\" # \"leaf\"\n[36] \"H-10\"[2] # 4xEDR\n"
	var nodes strings.Builder
	for i, description := range descriptions {
		leaf += fmt.Sprintf("[%d] \"H-%[1]x0\"[1] # 4xEDR\n", i+1)
		fmt.Fprintf(&nodes, "Ca 2 \"H-%x0\" # %q\n[1](%[1]x1) \"S-1000\"[%[1]d] # 4xEDR\n", i+1, description)
		if i == 0 {
			nodes.WriteString("[2](12) \"S-1000\"[36] # 4xEDR\n")
		}
	}
	return writeConfig(t, leaf+nodes.String())
}

func TestPlanAddsHosts(t *testing.T) {
	topology := topologyOf(t, "oss1 mlx4_0", "n1 mlx5_0", "N2.example.org mlx5_0", "n3 mlx5_0", "gpu1 mlx5_0", "gpu1.example.org mlx5_1",
		"clone HCA-1", "clone HCA-1", "web.east mlx5_0", "web.west mlx5_1", "MT4123 ConnectX6", "twin mlx5_0", "twin.east mlx5_0")
	rules := writeConfig(t, "a=0x10,ipoib : NONE;\n")
	add := func(lists string) result {
		args := []string{"plan", "--topology", topology, "--partitions", rules, "--pkey", "0x10", "--diff"}
		for list := range strings.SplitSeq(lists, "|") {
			args = append(args, "--add", list)
		}
		return call(t, args...)
	}
	for lists, want := range map[string]string{
		"n[1,3]":                "21=full 41=full",
		"n[1-2]=limited,n3":     "21=limited 31=limited 41=full",
		"n1=full,n2=limited":    "21=full 31=limited",
		"n1|0x41 = Limited|N1":  "21=full 41=limited",
		"0x21,0x31=limited":     "21=full 31=limited",
		"\ufeffn1\r\nn2 n3\r\n": "21=full 31=full 41=full",
		"n1.example.org":        "21=full",
		"oss1":                  "11=full 12=full",
		"gpu1":                  "51=full 61=full",
		"gpu[1]:mlx5_1=limited": "61=limited",
		"web.west":              "a1=full",
	} {
		var got []string
		for _, m := range regexp.MustCompile(`0x0+(\w+=\w+)`).FindAllStringSubmatch(add(lists).want(0).stdout, -1) {
			got = append(got, m[1])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %s", lists, got, want)
		}
	}
	for lists, want := range map[string]string{
		"n[1-6]":           "no port of the topology is named n[4-6]",
		"leaf":             "is named leaf: is it mistyped",
		"MT4123":           "is named MT4123",
		"0002310300112233": "a GUID without its 0x",
		"clone":            "0x0000000000000071 (clone HCA-1, port 1), 0x0000000000000081",
		"clone:HCA-1":      "is ambiguous",
		"web":              "is ambiguous",
		"web.north":        "is ambiguous",
		"twin":             "is ambiguous",
		"n[1-2]:mlx5_1":    "has no port n1:mlx5_1, only 0x0000000000000021",
		"n1:":              "names no adapter",
		"n1,n2=limited":    `is =limited meant for "n1" too?`,
		"n1|0x21=limited":  "both full and limited",
		"n[1-2":            "not closed",
		"n[1-999999]":      "the limit",
		"ALL":              "every node",
	} {
		if r := add(lists).want(3, "--add:", want); r.stdout != "" {
			t.Errorf("%q: got a diff:\n%s", lists, r.stdout)
		}
	}
}

func TestPlanAddsHostsOfASavedFabric(t *testing.T) {
	const rules = "Default=0x7fff,ipoib : ALL=full;\nfast=0x10,ipoib,rate=16 : SELF=full;\n"
	fabric := lab.Start(t, lab.Spec{Hosts: []lab.Host{{Name: "n1", Link: "4xEDR"}, {Name: "n2", Link: "4xQDR"}}, Partitions: rules})
	snapshot := filepath.Join(t.TempDir(), "fabric.json")
	finish(t, fabric.Agent("n1", "fabric", "--save", snapshot))
	add := func(hosts string) result {
		return call(t, "plan", "--topology", snapshot, "--partitions", writeConfig(t, rules), "--pkey", "0x10", "--add", hosts, "--diff")
	}
	add("n1").want(0, fabric.Port("n1").GID.GUID().String()+"=full", "SELF is "+fabric.Port("sm").GID.GUID().String())
	add("n[1-2]").want(2, "No diff", "n2, port 1")
}

func TestPlanTakesTheSitesFilesFromFlagsOrTheConfiguration(t *testing.T) {
	topology := topologyOf(t, "mgmt1 mlx5_0", "a1 mlx5_0", "MT4123 ConnectX6", "b1 mlx5_0")
	rules := writeConfig(t, "Default=0x7fff : ALL=limited, SELF=full;\nacme=0x21 : 0x21=full;\nbeta=0x22 : 0x41=full;\n")
	names := writeConfig(t, "0x30 \"a2 mlx5_0\"\n0x40 \"b1\"\n")
	const entry = "[[partition]]\npkey = %s\nname = %q\ntenant = %[2]q\nfull = %q\nipoib = \"none\"\n"
	expect := writeConfig(t, fmt.Sprintf(entry, "0x8021", "acme", "a[1-2]")+fmt.Sprintf(entry, "0x8022", "beta", "b1"))
	config := writeConfig(t, fmt.Sprintf("[fabric]\nexpect_file = %q\nnode_name_map = %q\n", expect, names))
	plan := func(args ...string) result {
		return call(t, append([]string{"plan", "--topology", topology, "--partitions", rules}, args...)...)
	}

	plan("--expect", expect, "--diff").want(0, "this skips a2", "Nothing to change")
	plan("--expect", expect, "--node-name-map", names, "--diff").want(0, "adds a2 as full", "# a2 mlx5_0")
	plan("--config", config).want(0, "safe rate") // the file of the configuration asks for no edit
	plan("--config", config, "--pkey", "ACME", "--add", "a2", "--diff").want(0, "a2 can newly talk to a1")
	plan("--config", config, "--pkey", "beta", "--remove", "b1", "--diff").want(0, "+beta=0x22 : NONE;")
	if r := plan("--config", config, "--pkey", "acme", "--add", "b1", "--diff").want(2, "end the isolation"); r.stdout != "" {
		t.Errorf("got a diff:\n%s", r.stdout)
	}
	call(t, "plan", "--config", config, "--partitions", rules, "--pkey", "acme", "--add", "0x41").want(3, "needs --topology")
	call(t, "plan", "--partitions", rules, "--expect", expect).want(3, "needs --topology")
	call(t, "plan", "--topology", topology, "--expect", expect, "--json").want(3, "must show the members")
}

func TestPlanSaysWhatAFullMemberReachesWithNoTopology(t *testing.T) {
	rules := writeConfig(t, "Default=0x7fff,ipoib : ALL=limited, SELF=full;\nacme=0x21 : 0x21=full, 0x31=full;\nbeta=0x22 : 0x41=full;\n")
	call(t, "plan", "--partitions", rules, "--pkey", "0xffff", "--add", "0x21", "--diff").want(0,
		"can now reach its limited members: 0x0000000000000041, every port that the file does not list.")
}
