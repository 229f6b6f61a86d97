package deploy_test

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ipoib-agent/config"
	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/image"
	"ipoib-agent/internal/test/lab"
	"ipoib-agent/mcast"
)

func wantIn(t *testing.T, got string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(got, phrase) {
			t.Errorf("want %q in:\n%s", phrase, got)
		}
	}
}

func TestShippedConfigurationIsTheDefaults(t *testing.T) {
	shipped := lab.ReadFile(t, "config.toml")
	settings := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(shipped, "$1")
	written := config.Default()
	written.Policy.Written = mcast.Written{MinRate: true, MTU: true, QKey: true, SL: true}
	for source, want := range map[string]*config.Config{shipped: config.Default(), settings: written} {
		got, err := config.Parse("config.toml", strings.NewReader(source))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
	examples := regexp.MustCompile(`(?m)^# (\[\[|\w+ = )`).ReplaceAllString(settings, "$1")
	got, err := config.Parse("config.toml", strings.NewReader(examples))
	if err != nil || len(got.Groups) != 1 || len(got.Expectations) != 1 {
		t.Errorf("the examples give %+v, %v", got, err)
	}
}

// A key that is like no other makes the reader list those that it knows.
func TestShippedConfigurationShowsEveryKey(t *testing.T) {
	shipped := lab.ReadFile(t, "config.toml")
	for _, table := range []string{"", "[sa]", "[fabric]", "[metrics]", "[[group]]", "[[expect]]"} {
		_, err := config.Parse("", strings.NewReader(table+"\n"+strings.Repeat("z", 40)+" = 1"))
		known := regexp.MustCompile(`allowed here are (.*)`).FindStringSubmatch(fmt.Sprint(err))
		if known == nil {
			t.Fatalf("no list of keys in: %v", err)
		}
		for key := range strings.SplitSeq(known[1], ", ") {
			if !regexp.MustCompile(`(?m)^#? ?(` + key + ` =|\[+` + key + `\])`).MatchString(shipped) {
				t.Errorf("config.toml does not show %s %s", table, key)
			}
		}
	}
}

type architecture struct {
	machine  elf.Machine
	deb, rpm string
}

var architectures = map[string]architecture{
	"amd64":   {elf.EM_X86_64, "amd64", "x86_64"},
	"arm64":   {elf.EM_AARCH64, "arm64", "aarch64"},
	"ppc64le": {elf.EM_PPC64, "ppc64el", "ppc64le"},
}

// makeDist returns the folder of the files that make dist has built.
func makeDist(t *testing.T, umask string, variables ...string) string {
	dir := t.TempDir()
	lab.MakeDist(t, umask, append(variables, "DIST="+dir)...)
	return dir
}

// releaseNumber returns the version that a plain build shows.
func releaseNumber(t *testing.T) string {
	shown := lab.Output(t, exec.Command(lab.Binary(t), "version"))
	match := regexp.MustCompile(`^ipoib-agent version (\d+\.\d+\.\d+)\n$`).FindStringSubmatch(shown)
	if match == nil {
		t.Fatalf("no release's number in %q", shown)
	}
	return match[1]
}

// wantMainJob has a binary, far from the checkout, create a group on OpenSM.
func wantMainJob(t *testing.T, binary, configFile string) {
	fabric := lab.Start(t, lab.Spec{Hosts: []lab.Host{{Name: "a", Link: "4xEDR"}}, Partitions: "Default=0x7fff : ALL=full;"})
	cmd := exec.Command(binary, "run", "--once", "--ibsim", "a", "--config", configFile)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"IBSIM_SOCKNAME=" + fabric.Socket}
	wantIn(t, lab.Output(t, cmd), "create ok")
}

func TestGoInstall(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// With a release's settings, so that no library is compiled once more.
	install := exec.Command("go", "install", "-trimpath", "../cmd/ipoib-agent")
	install.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
	lab.Output(t, install)
	wantMainJob(t, dir+"/ipoib-agent", os.DevNull)
}

// wantArchitecture requires its packages, a static binary, and an image that skopeo finds that binary in.
func wantArchitecture(t *testing.T, dist, version, arch string) {
	want, path := architectures[arch], dist+"/ipoib-agent-linux-"+arch
	wantIn(t, lab.ReadFile(t, dist+"/SHA256SUMS"), "_"+want.deb+".deb", "."+want.rpm+".rpm", ".oci.tar")
	binary, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Machine != want.machine || binary.Section(".interp") != nil {
		t.Errorf("the binary for %s is for %v, or not static", arch, binary.Machine)
	}
	root, config := image.Pull(t, dist+"/ipoib-agent-"+version+".oci.tar", arch)
	if lab.ReadFile(t, root+"/usr/bin/"+config.Entrypoint[0]) != lab.ReadFile(t, path) {
		t.Errorf("the image for %s has another binary", arch)
	}
}

// Each architecture compiles every library again.
func TestReleaseBuildsEveryArchitectureReproducibly(t *testing.T) {
	lab.ReleaseOnly(t)
	dist := makeDist(t, "022", "VERSION=1.2.3")
	again := makeDist(t, "077", "VERSION=1.2.3")
	if diff := cmp.Diff(lab.ReadFile(t, dist+"/SHA256SUMS"), lab.ReadFile(t, again+"/SHA256SUMS")); diff != "" {
		t.Errorf("a second build differs: %s", diff)
	}
	for arch := range architectures {
		wantArchitecture(t, dist, "1.2.3", arch)
	}
	wantIn(t, lab.Output(t, exec.Command(dist+"/ipoib-agent-linux-amd64", "--version")), "1.2.3")
	wantDemoOnArm64(t, dist+"/ipoib-agent-linux-arm64")
}

func TestDistRefusesAnUnknownArchitecture(t *testing.T) {
	out, _ := exec.Command("make", "-C", "..", "dist", "VERSION=1", "ARCH=aarch64", "DIST="+t.TempDir()).CombinedOutput()
	wantIn(t, string(out), "choose from amd64, arm64 and ppc64le", "Error 1")
}

func TestPackages(t *testing.T) {
	t.Parallel()
	tools := debian.Unpack(t, "rpm", "mandoc")
	dist, version := makeDist(t, "022", "ARCH=amd64"), releaseNumber(t)
	wantArchitecture(t, dist, version, "amd64")

	contents := []string{
		"/usr/bin/ipoib-agent", "/usr/lib/systemd/system/ipoib-agent.service", "/usr/lib/modules-load.d/ipoib-agent.conf",
		"/usr/lib/systemd/system/ipoib-agent-modprobe.service",
		"/usr/share/man/man8/ipoib-agent.8.gz", "/completions/ipoib-agent", "/_ipoib-agent", "/ipoib-agent.fish",
		"/usr/share/doc/ipoib-agent/troubleshooting.md", "/usr/share/ipoib-agent/rules.yml",
		"/usr/share/doc/ipoib-agent/alerts.md", "/usr/share/ipoib-agent/alertmanager.yml",
		"/usr/share/doc/ipoib-agent/first-hour.md", "/usr/share/doc/ipoib-agent/CHANGELOG.md",
		"/usr/share/ipoib-agent/slurm/health-check", "/usr/share/ipoib-agent/slurm/verdict", "/usr/share/ipoib-agent/slurm/ipoib.nhc",
	}

	deb, root := dist+"/ipoib-agent_"+version+"-1_amd64.deb", t.TempDir()
	wantIn(t, lab.Output(t, exec.Command("dpkg-deb", "--vextract", deb, root)), contents...)
	wantIn(t, lab.Output(t, exec.Command("dpkg-deb", "--info", deb, "conffiles", "prerm")), "/etc/ipoib-agent/config.toml", "ipoib-agent release")
	wantIn(t, lab.Output(t, exec.Command(root+"/usr/bin/ipoib-agent", "--version")), version)
	wantMainJob(t, root+"/usr/bin/ipoib-agent", root+"/etc/ipoib-agent/config.toml")
	lab.Output(t, exec.Command("bash", "-n", root+"/usr/share/bash-completion/completions/ipoib-agent"))
	wantIn(t, lab.Output(t, tools.Command("mandoc", "-W", "error", "-T", "html", root+"/usr/share/man/man8/ipoib-agent.8.gz")), "SYNOPSIS")

	rpm := tools.Command("rpm", "--dbpath", t.TempDir(), "--query", "--package", dist+"/ipoib-agent-"+version+"-1.x86_64.rpm",
		"--queryformat", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]%{PREUN}")
	rpm.Env = append(rpm.Env, "RPM_CONFIGDIR="+tools.Path("usr/lib/rpm"))
	const configNoReplace = "/etc/ipoib-agent/config.toml cn"
	wantIn(t, lab.Output(t, rpm), append(contents, configNoReplace, "ipoib-agent release")...)

	// Up to 0.3.0, a clone without tags built packages with such versions.
	const older = "0.0.0+git20261231000000.9ac104f-1"
	lab.Output(t, exec.Command("dpkg", "--compare-versions", version+"-1", "gt", older))
	compare := tools.Command("rpm", "--eval", fmt.Sprintf("%%{lua:print(rpm.vercmp(%q, %q))}", version+"-1", older))
	compare.Env = rpm.Env
	if got := lab.Output(t, compare); got != "1\n" {
		t.Errorf("rpm compares %s with %s as %q", version, older, got)
	}
}

// The scripts find only stand-ins on their PATH, so no service is touched.
func TestInstallingStartsNothingAndRemovingReleases(t *testing.T) {
	bin := t.TempDir()
	for _, name := range []string{"systemctl", "ipoib-agent", "rm"} {
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\necho \"$@\"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	const removal = "disable --now ipoib-agent.service\nrelease\n"
	for call, want := range map[string]string{
		"postinstall.sh configure": "daemon-reload\ntry-restart ipoib-agent.service\n",
		"preremove.sh upgrade":     "",
		"preremove.sh 1":           "",
		"preremove.sh remove":      removal,
		"preremove.sh 0":           removal,
		"postremove.sh remove":     "daemon-reload\n",
		"postremove.sh purge":      "-rf /var/lib/ipoib-agent /run/ipoib-agent\ndaemon-reload\n",
	} {
		cmd := exec.Command("/bin/sh", strings.Fields("package/"+call)...)
		cmd.Env = []string{"PATH=" + bin}
		if got := lab.Output(t, cmd); got != want {
			t.Errorf("%s ran %q, want %q", call, got, want)
		}
	}
}
