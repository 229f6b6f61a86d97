package docs

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

func output(t *testing.T, args ...string) string {
	t.Helper()
	return lab.Output(t, exec.Command(lab.Binary(t), args...))
}

func TestConfigurationsAreValid(t *testing.T) {
	for _, example := range blocks(t, "toml", read(t, pages()...)) {
		if _, err := config.Parse("", strings.NewReader(example)); err != nil {
			t.Errorf("%v, in\n%s", err, example)
		}
	}
}

func TestCommandsAndFlagsExist(t *testing.T) {
	const flag = `(--[a-z][a-z-]+)`
	commands := find(t, `(?m)^  ([a-z][a-z-]+) +[A-Z]`, output(t, "--help"))
	flagsOf := map[string][]string{}
	all := []string{"--force-confold", "--grouping", "--full", "--ports", "--list", "--partition"} // of dpkg, ibnetdiscover and sinfo
	for _, command := range commands {
		flagsOf[command] = find(t, `(?m)^ +(?:-\w, )?`+flag, output(t, command, "--help"))
		all = append(all, flagsOf[command]...)
	}
	want := func(known []string, text string) {
		for _, name := range matches(flag, text) {
			if !slices.Contains(known, name) {
				t.Errorf("there is no %s, as in %.80q", name, text)
			}
		}
	}

	otherCommands := regexp.MustCompile(`\$\((?:squeue|sacct) .*\)|&& systemctl .*`)
	manual := otherCommands.ReplaceAllString(read(t, pages()...), "")
	for _, line := range find(t, "(?m)(?:^ *|# |`|\\| |[./]/|bin/)ipoib-agent ([a-z][^`\n]*)", manual) {
		if command := strings.Fields(line)[0]; flagsOf[command] == nil {
			t.Errorf("there is no command %s", command)
		}
	}
	for _, command := range commands {
		for _, rest := range matches("(?:ipoib-agent |`)"+command+" ([^`\n]*)", manual) {
			want(flagsOf[command], rest)
		}
	}
	for _, quoted := range find(t, "`(--[^`\n]*)`", manual) {
		want(all, quoted)
	}
	want(append(all, "--version"), strings.ReplaceAll(read(t, "../deploy/ipoib-agent.8"), `\-`, "-"))
}

func TestTheREADMEShowsWhatTheDemoPrints(t *testing.T) {
	demo := output(t, "demo")
	for _, example := range find(t, "(?s)\n\n```\n# (.*?)```", read(t, "../README.md")) {
		for line := range strings.Lines(example) {
			if line != "…\n" && !strings.Contains(demo, line) {
				t.Errorf("the demo does not print %q", line)
			}
		}
	}
}

// The shipped scripts say how to set them up, and have tests of their own.
func TestSlurmIsSetUpAsItsScriptsSay(t *testing.T) {
	scripts, page := read(t, "../deploy/slurm/health-check", "../deploy/slurm/ipoib.nhc"), read(t, "slurm.md")
	for _, line := range find(t, `(?m)^#   (\S.*)`, scripts) {
		if !strings.Contains(page, line) {
			t.Errorf("slurm.md does not have %q", line)
		}
	}
}

// A site is the OpenSM host of a small cluster.
type site struct {
	*lab.Fabric
	t *testing.T
}

// The cluster's other programs are stand-ins, and /etc/opensm is the current folder.
const standIns = `
ipoib_agent() { case $1 in plan) "$agent" "$@" ;; *) "$agent" "$@" --ibsim sm ;; esac; }
ssh() { shift; "$@"; }
conf=partitions.conf
`

func (s site) run(example string) string {
	s.t.Helper()
	script := strings.NewReplacer("ipoib-agent", "ipoib_agent", "/etc/opensm/", "").Replace(example)
	patch, sh := debian.Unpack(s.t, "patch").Command("patch"), exec.Command("sh", "-c", standIns+script)
	sh.Dir = s.Command("sm", "sminfo").Dir
	sh.Env = append(patch.Env, "agent="+lab.Binary(s.t), "IBSIM_SOCKNAME="+s.Socket, "PATH="+filepath.Dir(patch.Path)+":/usr/bin:/bin")
	printed, _ := sh.CombinedOutput() // the words say more than the exit code
	return string(printed)
}

func (s site) want(example, words string) {
	s.t.Helper()
	if printed := s.run(example); !strings.Contains(printed, words) {
		s.t.Fatalf("%s\ndoes not print %q, but\n%s", example, words, printed)
	}
}

// join does what each node's kernel would.
func (s site) join(pkey sa.PKey, nodes ...string) {
	s.t.Helper()
	for _, node := range nodes {
		c := s.Dial(node)
		_, err := c.Set(s.t.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), pkey), lab.JoinMask)
		if c.Close(); err != nil {
			s.t.Fatal(err)
		}
	}
}

func TestShellExamplesWorkOnOpenSM(t *testing.T) {
	s := site{lab.Start(t, lab.Spec{
		Hosts:      []lab.Host{{Name: "gpu01", Link: "4xEDR"}, {Name: "gpu02", Link: "4xEDR"}},
		Partitions: "Default=0x7fff,ipoib : ALL=full;\nstorage=0x10,ipoib : SELF=full;",
	}), t}
	examples := func(page string, count int) []string {
		all := blocks(t, "sh", read(t, page))
		if len(all) != count {
			t.Fatalf("%s has %d examples, and this test runs %d", page, len(all), count)
		}
		return all
	}
	s.join(0xffff, "sm", "standby", "gpu01", "gpu02")
	s.want(examples("history.md", 1)[0], "Nothing has changed")
	s.run(examples("bugs.md", 1)[0])
	s.want(`"$agent" check --load host.json`, "OK: ")
	s.want(`"$agent" fabric --load fabric.json`, "4 of 4 ports in the group")

	plan := examples("plan.md", 5)
	stage, goLive, look, verify, failover := plan[0], plan[1], plan[2], plan[3], plan[4]
	isMember := func() bool { s.SM.Sweep(); return slices.Contains(s.PKeyTable("gpu02"), 0x8010) }
	if s.want(stage, "patching file"); isMember() {
		t.Fatal("the staged copy went live")
	}
	if s.run(goLive); !isMember() {
		t.Fatal("the edit did not go live")
	}

	s.want(look, "no port would be locked out")
	s.want(strings.Replace(stage, "--add 'gpu[01-02]'", "--rate 100", 1)+goLive, "patching file")
	s.want(failover, "1 difference from the file")
	s.RestartSM()
	s.join(0x8010, "sm", "gpu01", "gpu02")
	s.want(verify, "OK: ")
	s.want(verify, "group  100 Gb/s")
}
