package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
)

func TestCheckConfigSaysWhetherThisHostWatches(t *testing.T) {
	check := func(watcher string) result {
		return call(t, "check-config", writeConfig(t, fmt.Sprintf("sa.key_file = '/absent'\nfabric.watchers = [%q]", watcher)))
	}
	check(new(hostFlags).names()[0]).want(0, "this host watches", "audits will fail", "/absent")
	if other := check("another-host").want(0, "not one of fabric.watchers"); other.stderr != "" {
		t.Error(other.stderr)
	}
}

func TestCheckConfigSaysWhenEnforceHoldsNothing(t *testing.T) {
	const group = "\n[[group]]\npkey = 0x8001\n"
	for content, want := range map[string]string{
		"enforce = true":                                 "\nenforce holds nothing",
		group + "enforce = true":                         "\nin 0x8001, enforce holds nothing",
		"enforce = true" + group + "min_group_rate = 40": "\nexcept in 0x8001, enforce holds nothing",
		"enforce = true\nmin_group_rate = 10" + group:    "",
	} {
		got := call(t, "check-config", writeConfig(t, content)).want(0).stdout
		if !strings.Contains(got, want) || strings.Contains(got, "holds nothing") != (want != "") {
			t.Errorf("%q: got %s", content, got)
		}
	}
}

func TestCheckConfigChecksTheFilesOfTheSite(t *testing.T) {
	watcher := fmt.Sprintf("\nfabric.watchers = [%q]", new(hostFlags).names()[0])
	for _, c := range []struct{ key, flag, good, summary, bad, problem string }{
		{"expect_file", "--expect", "[[hosts]]\nnames = 'n[1-4]'", "1 [[hosts]]", "\nswiches = 2", "line 2: swiches"},
		{"node_name_map", "--node-name-map", `0x1 "leaf1"`, "1 name", "\nleaf1 0x1", ":2: "},
	} {
		naming := func(path, more string) result {
			return call(t, "check-config", writeConfig(t, fmt.Sprintf("fabric.%s = %q%s", c.key, path, more)))
		}
		naming(writeConfig(t, c.good), "").want(0, "is valid: "+c.summary)
		naming(writeConfig(t, c.bad), "").want(3, c.problem)
		naming("/absent", "").want(0, c.key+" is not checked")
		naming("/absent", watcher).want(3, c.key, "no such file")
		naming(t.TempDir(), watcher).want(3, "not a plain file")
		call(t, "check-config", os.DevNull, c.flag, writeConfig(t, c.bad)).want(3, c.problem)
		call(t, "check-config", os.DevNull, c.flag, "/absent").want(3, "no such file")
	}
}

// A key gets into a file when a line of opensm.conf is pasted there, or when the
// key's own file is named in place of another.
func TestNoMessageQuotesAKey(t *testing.T) {
	t.Parallel()
	const key uint64 = 0x5ec7e7c0ffee1234
	partOfKey := regexp.MustCompile(".*(5ec7e7|ffee12|" + fmt.Sprint(key)[3:10] + ").*")
	rules := "Default=0x7fff,ipoib :\nALL=full;\n"
	conf := writePartitions(t, rules)
	load := []string{"fabric", "--load", savedFabric}
	check := func(file string, command []string) {
		t.Helper()
		got := call(t, command...)
		all := strings.ToLower(got.stdout + got.stderr)
		if leak := partOfKey.FindString(all); leak != "" {
			t.Errorf("%q with %.100q: %s", command, file, leak)
		}
	}
	for _, c := range []struct {
		valid   string
		command []string // the file's path is added to its last word
	}{
		{"interval = '30s'\n[sa]\n", []string{"check-config", ""}},
		{"interval = '30s'\n[sa]\n", []string{"check", "--root", t.TempDir(), "--config", ""}},
		{"[[hosts]]\nnames = 'n1'\n", append(load, "--expect", "")},
		{"0x1 \"a\"\n0x2 \"b\"\n", append(load, "--names", "--node-name-map", "")},
		{"n1\nn2\n", append(load, "--expect-hosts", "@")},
		{rules, append(load, "--partitions", "")},
		{rules, []string{"plan", "--topology", exampleTopology, "--partitions", ""}},
		{lab.ReadFile(t, exampleTopology), []string{"plan", "--partitions", conf, "--topology", ""}},
		{lab.ReadFile(t, savedFabric), append(load, "--since", "")},
		{lab.ReadFile(t, savedCheck), []string{"check", "--load", ""}},
	} {
		first, rest, _ := strings.Cut(c.valid, "\n")
		for _, form := range []string{"sa_key %#x", "SM_KEY\t%#X", "m_key = %#x", `sa_key = "%d"`, "%#x", "%x", "%d"} {
			line := fmt.Sprintf(form+"\n", key)
			contents := []string{line, line + c.valid, c.valid + line}
			if c.valid != rules || form[0] != '%' { // among the members of a rule, a number is a GUID
				contents = append(contents, first+"\n"+line+rest)
			}
			for _, content := range contents {
				command := slices.Clone(c.command)
				command[len(command)-1] += writeConfig(t, content)
				check(content, command)
			}
		}
	}

	// Here the key is the value of a setting.
	for _, setting := range []string{
		"min_group_rate", "mtu", "qkey", "interval", "create", "ignore_warnings", "sa.key_file", "sa.timeout", "sa.key",
		"fabric.expect_hosts", "fabric.expect_file", "metrics.listen", "metrics.web_config_file",
		"[[group]]\npkey", "[[expect]]\naddress",
	} {
		for _, form := range []string{"%#x", `"%#x"`, "%d", "%x"} {
			content := setting + " = " + fmt.Sprintf(form, key)
			check(content, []string{"check-config", writeConfig(t, content)})
		}
	}
	web := writeConfig(t, fmt.Sprintf("%#x", key))
	check("a web configuration", []string{"check-config", writeConfig(t, fmt.Sprintf("metrics.web_config_file = %q", web))})
}
