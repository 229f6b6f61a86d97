package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

const (
	exampleTopology   = "../../internal/fabric/judge/plan/testdata/cluster.topo"
	examplePartitions = "../../internal/fabric/judge/plan/testdata/partitions.conf"
)

func TestPlan(t *testing.T) {
	plan := func(args ...string) result {
		return call(t, append([]string{"plan", "--topology", exampleTopology}, args...)...)
	}
	plan("--partitions", examplePartitions, "--json").want(2, `"locked_out": [ { "node":`)
	plan().want(0, "safe rate 25 Gb/s")
	plan("--rate", "400G").want(2)
	plan("--rate", "7").want(3, "--rate:", "rate code 7 is 40 Gb/s")
	plan("--sm-port", "0002310300112233").want(3, "is not a GUID")
	plan("--sm-port", "one").want(3, "is not a GUID")
	plan("--partitions", writeConfig(t, "Default=0x7fff,ipoib,rate=40 : ALL;")).want(3, "config.toml:1: rate=40")
	call(t, "plan", "--topology", "-", "--partitions", "-").want(3, "only one of the files")
	call(t, "plan", "--topology", "-").want(3, "standard input")
}

func TestPlanWarnsOfALinkWithNoRate(t *testing.T) {
	stdin := strings.NewReader(strings.ReplaceAll(lab.ReadFile(t, exampleTopology), "4xEDR", "4xZDR"))
	if code := execute([]string{"plan", "--topology", "-"}, stdin, io.Discard, io.Discard); code != 1 {
		t.Errorf("exit code %d, want 1", code)
	}
}

func TestPlanChecksAFileAlone(t *testing.T) {
	call(t, "plan", "--partitions", examplePartitions).want(0, "cannot know which ports are locked out", "(P_Key 0x8010): 3 listed ports")
	call(t, "plan", "--partitions", writeConfig(t, "a=1,IPoIB:ALL;")).want(1, "write ipoib in lower case")
	call(t, "plan", "--partitions", "/no/such/file").want(3, "no such file")
	if r := call(t, "plan", "--partitions", examplePartitions, "--json").want(0); regexp.MustCompile(`"(members|locked_out)"`).MatchString(r.stdout) {
		t.Errorf("without a topology, the JSON claims to know:\n%s", r.stdout)
	}
}

func TestPlanRefusesBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"--diff":                             "--diff needs a change",
		"--add 0x1":                          "--add needs --pkey",
		"--remove 0x1":                       "--remove needs --pkey",
		"--pkey 0x10 --remove=":              "is empty",
		"--pkey 0x10 --remove 0x1=limited":   "--remove:",
		"--pkey 0x10 --remove n1":            "for host names, give --topology",
		"--pkey 0x10 --add *=limited":        "needs --topology",
		"--pkey 0xffff --remove 0x1":         "every port is in the default partition",
		"--pkey storage":                     "is not a P_Key",
		"--expect= --diff":                   "--expect is empty",
		"--expect /no/such/file":             "no such file",
		"--pkey= --rate 10":                  "--pkey is empty",
		"--rate= --mtu 4096 --diff":          "--rate is empty",
		"--rate 10 --rate 40":                "it takes one value",
		"--pkey 0x10 --pkey 0x7fff":          "it takes one value",
		"--partitions /dev/null":             "it takes one value",
		"--sm-port=":                         "--sm-port is empty",
		"--pkey 0x10 --add 0x1 --add=":       "is empty",
		"--pkey 0x10 --add 0x1,":             "is empty",
		"--pkey 0x10 --add 0x1=":             "neither full nor limited",
		"--pkey 0x10 --add n1":               "for host names, give --topology",
		"--topology= --rate 400 --diff":      "--topology is empty",
		"--rate 10 --diff --json":            "use --diff or --json, not both",
		"--pkey 8010":                        "in hexadecimal with 0x",
		"--pkey 0x800a --ipoib":              "no rule for P_Key 0x800a; its partitions are 0xffff (Default), 0x8010 (storage)",
		"--mtu 2044":                         "comes from a group of 2048 bytes",
		"--qkey 0x0":                         "is not a Q_Key",
		"--sl 16":                            "from 0 to 15",
		"--pkey 0x10 --add 0002310300112233": "a GUID without its 0x",
		"--pkey 0x10 --add 0x1=both":         "neither full nor limited",
		"--pkey 0x10 --add 0x1,0x01=Limited": "both full and limited",
	} {
		call(t, append([]string{"plan", "--partitions", examplePartitions}, strings.Fields(flags)...)...).want(3, want)
	}
	call(t, "plan", "--topology", exampleTopology, "--partitions", "").want(3, "--partitions is empty")
}

func TestPlanGivesNoDiffThatLocksOut(t *testing.T) {
	r := call(t, "plan", "--topology", exampleTopology, "--partitions", examplePartitions, "--rate", "100", "--diff")
	if r.want(2, "node03", "The safe rate is 25 Gb/s"); r.stdout != "" {
		t.Errorf("got a diff:\n%s", r.stdout)
	}
}

func TestPlansOwnAdviceWorks(t *testing.T) {
	path := writeConfig(t, lab.ReadFile(t, examplePartitions))
	repaired := writeConfig(t, strings.NewReplacer("1xEDR", "4xEDR", "4xFDR", "4xQDR").Replace(lab.ReadFile(t, exampleTopology)))
	files := []string{"plan", "--topology", repaired, "--partitions", path}
	for _, flags := range regexp.MustCompile(`--pkey .*`).FindAllString(call(t, files...).want(2).stdout, -1) {
		lab.Patch(t, path, call(t, append(files, strings.Fields(flags)...)...).want(0).stdout)
	}
	if r := call(t, files...).want(0); strings.Contains(r.stdout, "--pkey") {
		t.Errorf("there is still advice:\n%s", r.stdout)
	}
}

func TestPlanNeverWritesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a new.conf")
	r := call(t, "plan", "--partitions", path, "--rate", "100", "--diff").want(0, "there is no such file")
	if _, err := os.Stat(path); err == nil {
		t.Fatal("plan made the file")
	}
	lab.Patch(t, path, r.stdout)
	if got := lab.ReadFile(t, path); got != "Default=0x7fff,ipoib,rate=16 : ALL=full;\n" {
		t.Errorf("got %q", got)
	}
}

func TestADiffForAMistypedPathCannotChangeTheRealFile(t *testing.T) {
	const rules = "Default=0x7fff,ipoib,rate=16 : ALL=full;\n"
	live := writeConfig(t, rules)
	for _, mistyped := range []string{filepath.Join(t.TempDir(), "partition.conf"), writeConfig(t, ""), "-"} {
		diff := call(t, "plan", "--partitions", mistyped, "--pkey", "0x10", "--add", "0x1", "--diff").want(0).stdout
		// Without an option to answer for it, patch would ask a developer's terminal.
		for _, option := range []string{"--forward", "--batch"} {
			patch := debian.Unpack(t, "patch").Command("patch", option, live)
			patch.Stdin = strings.NewReader(diff)
			if r := finish(t, patch); r.code == 0 || lab.ReadFile(t, live) != rules {
				t.Fatalf("%s: patch %s said %s and left:\n%s", mistyped, option, r.stdout, lab.ReadFile(t, live))
			}
		}
	}
}
