package docs

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

// A site is the OpenSM host of a small cluster, on which the manual's examples run.
// The lab's folder stands for both /etc/ipoib-agent and /etc/opensm.
type site struct {
	*testing.T
	fabric *lab.Fabric
	dir    string
}

func newSite(t *testing.T, fabric *lab.Fabric) site {
	s := site{t, fabric, fabric.Command("sm", "sminfo").Dir}
	s.write("config.toml", "")
	return s
}

// standIns sends the agent to the simulator, and keeps the examples from other hosts and from systemd.
const standIns = `
ipoib_agent() {
	case $1 in
	plan | check-config) "$agent" "$@" --config config.toml ;;
	*) "$agent" "$@" --config config.toml --ibsim sm ;;
	esac
}
ssh() { shift; "$@"; }
systemctl() { echo "systemctl $1"; }
conf=partitions.conf expect=expect.toml
`

// local returns an example as it is on this site.
func (s site) local(example string) string {
	names := strings.NewReplacer("/etc/ipoib-agent/", s.dir+"/", "/etc/opensm/", "", "ipoib-agent", "ipoib_agent")
	return names.Replace(example)
}

func (s site) write(name, text string) { lab.WriteFile(s, filepath.Join(s.dir, name), text) }

// run returns what an example prints. Its last command must exit with code.
func (s site) run(example string, code int) string {
	s.Helper()
	patch := debian.Unpack(s, "patch").Command("patch")
	sh := exec.Command("sh", "-c", standIns+s.local(example))
	sh.Dir = s.dir
	sh.Env = append(patch.Env,
		"agent="+lab.Binary(s), "IBSIM_SOCKNAME="+s.fabric.Socket, "PATH="+filepath.Dir(patch.Path)+":/usr/bin:/bin")
	printed, _ := sh.CombinedOutput() // the exit code tells of an error
	if got := sh.ProcessState.ExitCode(); got != code {
		s.Fatalf("%s\nexits %d, want %d:\n%s", example, got, code, printed)
	}
	return string(printed)
}

// want requires an exit code of an example, and that it prints the lines that are shown.
func (s site) want(example string, code int, shown string) {
	s.Helper()
	printed := s.run(example, code)
	if line := missingLine(printed, shown); line != "" {
		s.Fatalf("%s\ndoes not print %q, but\n%s", example, line, printed)
	}
}

// missingLine returns the first line that is shown but was not printed, or "" if there is none.
// It does not matter how the lines are wrapped, and an ellipsis stands for any text.
func missingLine(printed, shown string) string {
	unwrap := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	ellipsis := regexp.MustCompile(" ?… ?")
	for line := range strings.Lines(shown) {
		pattern := ellipsis.ReplaceAllString(regexp.QuoteMeta(unwrap(line)), ".*")
		if !regexp.MustCompile(pattern).MatchString(unwrap(printed)) {
			return line
		}
	}
	return ""
}
