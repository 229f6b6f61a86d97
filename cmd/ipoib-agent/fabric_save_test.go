package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

const savedFabric = "../../internal/fabric/subnet/testdata/format1.json"

func TestSaveReplacesNoOtherKindOfFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	saves := map[string][]string{"fabric": {"fabric", "--load", savedFabric}, "check": {"check", "--root", dir}}
	files := map[string]string{"partitions.conf.old": "Default=0x7fff,ipoib : ALL=full;\n", "hosts": "n[1-9]\n"}
	for name, command := range saves {
		call(t, append(command, "--save", filepath.Join(dir, name))...)
		files[name] = lab.ReadFile(t, filepath.Join(dir, name))
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		lab.WriteFile(t, path, content)
		for own, command := range saves {
			got := call(t, append(command, "--save", path)...)
			if name == own && got.stderr != "" {
				t.Errorf("%s does not replace its own file: %s", own, got.stderr)
			}
			if name == own {
				lab.WriteFile(t, path, content)
				continue
			}
			got.want(3, "stays as it is")
			if lab.ReadFile(t, path) != content {
				t.Errorf("%s replaced %s", own, name)
			}
		}
	}
}

func TestBaselineSurvivesARunThatShowedTooLittle(t *testing.T) {
	r := newRack(t, lab.Spec{}, "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	dir := t.TempDir()
	file, link := dir+"/last.json", dir+"/link.json"
	r.look("--since", file, "--save", dir+"/../"+filepath.Base(dir)+"/last.json").want(0, "does not exist yet")
	if err := os.Symlink(file, link); err != nil {
		t.Fatal(err)
	}
	baseline := lab.ReadFile(t, file)
	keeps := func(flags ...string) {
		t.Helper()
		got := r.look(flags...)
		if !strings.Contains(got.stderr, "stays as it is") || lab.ReadFile(t, file) != baseline {
			t.Fatalf("%q replaced the baseline: %s", flags, got.stderr)
		}
	}

	r.Unplug("n2")
	lab.Eventually(t, "the SM to miss n2", func() bool { return strings.Contains(r.look("--since", file).stdout, "is gone") })
	keeps("--since", link, "--save", file, "--node", "n1")
	keeps("--since", file, "--save", link, "--hostlist")
	r.StopSM()
	keeps("--save", file, "--config", writeConfig(t, "[sa]\ntimeout = '20ms'"))
}

func TestSaveAddsToTheLogBehindStandardOutput(t *testing.T) {
	t.Parallel()
	program, dir := lab.Binary(t), t.TempDir()
	lab.WriteFile(t, dir+"/log", "an old line\n")
	const script = `"$0" fabric --load "$1" --save /dev/stdout >> "$2/log"
		"$0" fabric --load "$1" --save /dev/fd/3 3>> "$2/log"
		"$0" check --root "$2" --save /dev/stdout > "$2/new"
		"$0" fabric --load "$1" --save "$2/unseen" > /dev/full`
	finish(t, exec.Command("sh", "-c", script, program, savedFabric, dir)).want(3, "no space left")

	log := lab.ReadFile(t, dir+"/log")
	if !strings.HasPrefix(log, "an old line\n") || strings.Count(log, `"ipoib-agent fabric"`) != 2 {
		t.Errorf("the log is %.300s", log)
	}
	wantIn(t, lab.ReadFile(t, dir+"/new"), `"format": "ipoib-agent check"`, "\nCRITICAL")
	if _, err := os.Stat(dir + "/unseen"); err == nil {
		t.Error("a snapshot was saved although its report could not be written")
	}
}
