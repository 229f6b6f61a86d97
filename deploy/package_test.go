package deploy_test

import (
	"debug/elf"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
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

// Each architecture compiles every library again, which takes minutes.
var withPPC64 = flag.Bool("ppc64le", false, "also build and check the packages for ppc64le")

type architecture struct {
	machine  elf.Machine
	deb, rpm string
}

func architectures() map[string]architecture {
	all := map[string]architecture{"amd64": {elf.EM_X86_64, "amd64", "x86_64"}, "arm64": {elf.EM_AARCH64, "arm64", "aarch64"}}
	if *withPPC64 {
		all["ppc64le"] = architecture{elf.EM_PPC64, "ppc64el", "ppc64le"}
	}
	return all
}

func makeDist(t *testing.T, umask string) string {
	dir, arch := t.TempDir(), strings.Join(slices.Sorted(maps.Keys(architectures())), " ")
	lab.Output(t, exec.Command("sh", "-c", `umask $0 && make -C .. dist VERSION=1.2.3 DIST="$1" ARCH="$2"`, umask, dir, arch))
	return dir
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

// wantImage has skopeo choose and verify an architecture's image, which must hold its binary.
func wantImage(t *testing.T, dist, arch string) {
	root, config := image.Pull(t, dist+"/ipoib-agent-1.2.3.oci.tar", arch)
	if lab.ReadFile(t, root+"/usr/bin/"+config.Entrypoint[0]) != lab.ReadFile(t, dist+"/ipoib-agent-linux-"+arch) {
		t.Errorf("the image for %s has another binary", arch)
	}
}

func TestDistRefusesAnUnknownArchitecture(t *testing.T) {
	out, _ := exec.Command("make", "-C", "..", "dist", "VERSION=1", "ARCH=aarch64", "DIST="+t.TempDir()).CombinedOutput()
	wantIn(t, string(out), "choose from amd64, arm64 and ppc64le", "Error 1")
}

func TestPackages(t *testing.T) {
	t.Parallel()
	tools := debian.Unpack(t, "rpm", "mandoc")
	dist := makeDist(t, "022")
	sums := lab.ReadFile(t, dist+"/SHA256SUMS")
	if diff := cmp.Diff(sums, lab.ReadFile(t, makeDist(t, "077")+"/SHA256SUMS")); diff != "" {
		t.Errorf("a second build differs: %s", diff)
	}
	for arch, want := range architectures() {
		wantIn(t, sums, "_"+want.deb+".deb", "."+want.rpm+".rpm", ".oci.tar")
		binary, err := elf.Open(dist + "/ipoib-agent-linux-" + arch)
		if err != nil {
			t.Fatal(err)
		}
		if binary.Machine != want.machine || binary.Section(".interp") != nil {
			t.Errorf("the binary for %s is for %v, or not static", arch, binary.Machine)
		}
		binary.Close()
		wantImage(t, dist, arch)
	}
	wantDemoOnArm64(t, dist+"/ipoib-agent-linux-arm64")

	contents := []string{
		"/usr/bin/ipoib-agent", "/usr/lib/systemd/system/ipoib-agent.service", "/usr/lib/modules-load.d/ipoib-agent.conf",
		"/usr/lib/systemd/system/ipoib-agent-modprobe.service",
		"/usr/share/man/man8/ipoib-agent.8.gz", "/completions/ipoib-agent", "/_ipoib-agent", "/ipoib-agent.fish",
		"/usr/share/doc/ipoib-agent/troubleshooting.md", "/usr/share/ipoib-agent/rules.yml",
		"/usr/share/ipoib-agent/slurm/health-check", "/usr/share/ipoib-agent/slurm/verdict", "/usr/share/ipoib-agent/slurm/ipoib.nhc",
	}

	deb, root := dist+"/ipoib-agent_1.2.3-1_amd64.deb", t.TempDir()
	wantIn(t, lab.Output(t, exec.Command("dpkg-deb", "--vextract", deb, root)), contents...)
	wantIn(t, lab.Output(t, exec.Command("dpkg-deb", "--info", deb, "conffiles", "prerm")), "/etc/ipoib-agent/config.toml", "ipoib-agent release")
	wantIn(t, lab.Output(t, exec.Command(root+"/usr/bin/ipoib-agent", "--version")), "1.2.3")
	wantMainJob(t, root+"/usr/bin/ipoib-agent", root+"/etc/ipoib-agent/config.toml")
	lab.Output(t, exec.Command("bash", "-n", root+"/usr/share/bash-completion/completions/ipoib-agent"))
	wantIn(t, lab.Output(t, tools.Command("mandoc", "-W", "error", "-T", "html", root+"/usr/share/man/man8/ipoib-agent.8.gz")), "SYNOPSIS")

	rpm := tools.Command("rpm", "--dbpath", t.TempDir(), "--query", "--package", dist+"/ipoib-agent-1.2.3-1.x86_64.rpm",
		"--queryformat", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]%{PREUN}")
	rpm.Env = append(rpm.Env, "RPM_CONFIGDIR="+tools.Path("usr/lib/rpm"))
	const configNoReplace = "/etc/ipoib-agent/config.toml cn"
	wantIn(t, lab.Output(t, rpm), append(contents, configNoReplace, "ipoib-agent release")...)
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
