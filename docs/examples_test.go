package docs

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/config"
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

const flag = `(--[a-z][a-z-]+)`

// flagsOfCommands returns the flags that the help of each command lists.
func flagsOfCommands(t *testing.T) map[string][]string {
	t.Helper()
	flagsOf := map[string][]string{}
	for _, command := range find(t, `(?m)^  ([a-z][a-z-]+) +[A-Z]`, output(t, "--help")) {
		flagsOf[command] = find(t, `(?m)^ +(?:-\w, )?`+flag, output(t, command, "--help"))
	}
	return flagsOf
}

// An option is in the section of its command, or it ends with a line that names its commands.
func TestTheManPageGivesEachCommandItsOwnFlags(t *testing.T) {
	page := strings.ReplaceAll(read(t, "../deploy/ipoib-agent.8"), `\-`, "-")
	sections := strings.Split(find(t, `(?s)\n\.SH OPTIONS\n(.*?)\n\.SH `, page)[0], "\n.SS Options of ")
	flagsOf := flagsOfCommands(t)
	var listed []string
	for n, section := range sections {
		for _, option := range strings.Split(section, "\n.TP\n")[1:] {
			heading, text, _ := strings.Cut(option, "\n")
			commands := strings.Fields(section)[:1]
			if n == 0 {
				_, last, _ := strings.Cut(text, "For\n")
				commands = without(matches(`[ "]([a-z][a-z-]+)`, last), "and")
			}
			for _, command := range commands {
				for _, name := range find(t, flag, heading) {
					listed = append(listed, command+" "+name)
				}
			}
		}
	}
	var exist []string
	for command, flags := range flagsOf {
		for _, name := range without(flags, "--help") {
			exist = append(exist, command+" "+name)
		}
	}
	wantSame(t, listed, exist)
}

func TestCommandsAndFlagsExist(t *testing.T) {
	flagsOf := flagsOfCommands(t)
	all := []string{"--force-confold", "--grouping", "--full", "--ports", "--list", "--partition"} // of dpkg, ibnetdiscover and sinfo
	for _, flags := range flagsOf {
		all = append(all, flags...)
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
	for command := range flagsOf {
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

// join does what each node's kernel would.
func (s site) join(pkey sa.PKey, nodes ...string) {
	s.Helper()
	for _, node := range nodes {
		c := s.fabric.Dial(node)
		_, err := c.Set(s.Context(), c.Call, c.JoinRecord(c.Port.GID.GUID(), pkey), lab.JoinMask)
		c.Close()
		if err != nil {
			s.Fatal(err)
		}
	}
}

func TestShellExamplesWorkOnOpenSM(t *testing.T) {
	s := newSite(t, lab.Start(t, lab.Spec{
		Hosts:      []lab.Host{{Name: "gpu01", Link: "4xEDR"}, {Name: "gpu02", Link: "4xEDR"}},
		Partitions: "Default=0x7fff,ipoib : ALL=full;\nstorage=0x10,ipoib : SELF=full;",
	}))
	examples := func(page string, count int) []string {
		all := blocks(t, "sh", read(t, page))
		if len(all) != count {
			t.Fatalf("%s has %d examples, and this test runs %d", page, len(all), count)
		}
		return all
	}
	s.join(0xffff, "sm", "standby", "gpu01", "gpu02")
	s.join(0x8010, "sm")
	s.want(examples("history.md", 1)[0], 0, "Nothing has changed")
	s.run(examples("bugs.md", 1)[0], 0)
	s.want(`"$agent" check --load host.json`, 0, "OK: ")
	s.want(`"$agent" fabric --load fabric.json`, 0, "4 of 4 ports in the group")

	plan := examples("plan.md", 5)
	stage, goLive, look, verify, failover := plan[0], plan[1], plan[2], plan[3], plan[4]
	isMember := func() bool {
		s.fabric.SM.Sweep()
		return slices.Contains(s.fabric.PKeyTable("gpu02"), 0x8010)
	}
	s.want(stage, 0, "patching file")
	if isMember() {
		t.Fatal("the staged copy went live")
	}
	s.run(goLive, 0)
	if !isMember() {
		t.Fatal("the edit did not go live")
	}

	s.want(look, 1, "no port would be locked out")
	s.want(strings.Replace(stage, "--add 'gpu[01-02]'", "--rate 100", 1)+goLive, 0, "patching file")
	s.want(failover, 1, "1 difference from the file")
	s.fabric.RestartSM()
	s.join(0x8010, "sm", "gpu01", "gpu02")
	s.want(verify, 0, "OK: \ngroup  100 Gb/s")
}
