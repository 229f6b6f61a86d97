package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/internal/test/sysfs"
	"ipoib-agent/sa"
)

func (r result) wantSameAs(other result) {
	r.Helper()
	if r.code != other.code || r.stdout != other.stdout || r.stderr != other.stderr {
		r.Errorf("got exit code %d and:\n%s%s\nwant %d and:\n%s%s", r.code, r.stdout, r.stderr, other.code, other.stdout, other.stderr)
	}
}

func TestLoadGivesWhatSaveGave(t *testing.T) {
	tree, file := bigHost(t), filepath.Join(t.TempDir(), "check.json")
	tree.Write("proc/sys/kernel/osrelease", "5.14.0-427.el9.x86_64")
	tree.Write("sys/class/infiniband/mlx5_0/fw_ver", "28.39.1002")
	tree.Break(tree.Adapter("broken").Port(hdr).Dir + "/state")
	tree.RootPort("16.0 GT/s PCIe", 16).Child("16.0 GT/s PCIe", 16).Trained("2.5 GT/s PCIe", 4).Adapter("narrow").Port(hdr).Interface("ibn", 0xffff)
	tree.Adapter("held").Port(hdr).GUID(7).Interface("ibh", 0xffff)
	tree.Write("sys/class/net/ibh/flags", "0x1002")
	tree.Write("sys/class/net/ibh/ifindex", "9000")
	tree.Write("run/ipoib-agent/held.json", `{"version":1,"held":[{"ifindex":9000,"guid":"7","name":"ibh","device":"held"}]}`)
	const settings = "\ufeffvirtual_functions = false # the key is hunter2\r\n[[expect]]\r\ninterface = 'ib[#n]'\r\n"

	plain := checkTree(t, tree, settings, "--json").want(3, "pcie_degraded", "is a directory", `"held": true`)
	checkTree(t, tree, settings, "--json", "--save", file).wantSameAs(plain)
	one := checkTree(t, tree, settings, "ibn", "--save", file+".one")
	tree.Remove("")

	call(t, "check", "--json", "--load", file).wantSameAs(plain)
	call(t, "check", "--load", file, "ibn").wantSameAs(one)
	call(t, "check", "--load", file+".one").wantSameAs(one)
	saved := lab.ReadFile(t, file)
	for phrase, want := range map[string]bool{`"kernel": "5.14.0-427.el9.x86_64"`: true, `"mlx5_0/fw_ver": "28.39.1002"`: true, `"4: ACTIVE\n"`: true, "hunter2": false} {
		if strings.Contains(saved, phrase) != want {
			t.Errorf("that the file has %s is not %t", phrase, want)
		}
	}
}

func TestLoadGivesWhatOpenSMSaid(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: "Default=0x7fff,ipoib,rate=7 : ALL=full;"})
	file := filepath.Join(t.TempDir(), "check.json")
	saveAndLoad := func(node string, code int, phrase string) {
		t.Helper()
		saved := finish(t, f.Agent(node, "check", "--config", writeConfig(t, "[sa]\ntimeout = '3s'\nretries = 0"), "--save", file)).want(code, phrase)
		call(t, "check", "--load", file).wantSameAs(saved)
	}
	saveAndLoad("slow", 2, "port_too_slow")
	saveAndLoad("edr", 2, "no running agent was found")
	f.once("edr", "")
	saveAndLoad("edr", 0, "OK")
	f.StopSM()
	saveAndLoad("edr", 3, "did not answer")
}

func TestSavedCheckHasNoSecret(t *testing.T) {
	const saKey, mKey, smKey = 0x5a5a1234abcd0001, 0x6b6b1234abcd0002, 0x7c7c1234abcd0003
	const password = "$2y$10$X0h1gDsPszWURQaxFh.zoubFi6DXncSjhoQNJgRrnGs7EsimhC7zG"
	f := newFabric(t, lab.Spec{
		Partitions: "Default=0x7fff,ipoib : ALL=full;",
		Options:    fmt.Sprintf("sa_key %#x\nm_key %#x\nsm_key %#x", saKey, mKey, smKey),
	})
	web, file := writeConfig(t, "basic_auth_users:\n  admin: "+password), filepath.Join(t.TempDir(), "check.json")
	settings := fmt.Sprintf("%s# sa_key is %#x\n[metrics]\nweb_config_file = %q", lab.KeyConfig(t, saKey), saKey, web)
	// The slow port has check ask for PortInfo too, where the M_Key is.
	for _, node := range []string{"edr", "slow"} {
		saved := finish(t, f.Agent(node, "check", "--config", writeConfig(t, settings), "--save", file)).want(2)
		content := lab.ReadFile(t, file)
		if !strings.Contains(content, "sa.key") || !strings.Contains(content, `"answers"`) {
			t.Errorf("the settings or the SA's answers are missing:\n%s", content)
		}
		for _, secret := range []string{"1234abcd", fmt.Sprint(saKey), fmt.Sprint(mKey), fmt.Sprint(smKey), password} {
			if strings.Contains(content, secret) {
				t.Errorf("%s is in:\n%s", secret, content)
			}
		}
		// Whoever gets the file has neither of the files that it names.
		elsewhere := strings.ReplaceAll(content, filepath.Dir(t.TempDir()), "/no/such/folder")
		call(t, "check", "--load", writeConfig(t, elsewhere)).wantSameAs(saved)
	}
}

func TestDamagedStateIsSavedAsThat(t *testing.T) {
	tree, file := sysfs.New(t), filepath.Join(t.TempDir(), "check.json")
	tree.Write(tree.Adapter("mlx5_0").Port(hdr).Interface("ib0", sa.DefaultPKey)+"/flags", "0x1002")
	tree.Write("run/ipoib-agent/held.json", "hunter2")
	tree.Write("var/lib/ipoib-agent/groups.json", "hunter2")
	said := []string{"whether enforce holds it is not known", "cannot read the groups"}
	checkTree(t, tree, "", "--save", file).want(1, said...)
	call(t, "check", "--load", file).want(1, said...)
	if strings.Contains(lab.ReadFile(t, file), "hunter2") {
		t.Error("the damaged content was saved")
	}
}

// The file is from the kernel lab. Every later release must open it.
const savedCheck = "../../internal/check/capture/testdata/format1.json"

func TestLoadOfFormat1(t *testing.T) {
	got := call(t, "check", "--load", savedCheck).want(1, "bond_degraded", "bond0 works through ib1, but has lost ib0")
	if got.stderr != "" {
		t.Error(got.stderr)
	}
	other := regexp.MustCompile(`"verdict": ".*"`).ReplaceAllString(lab.ReadFile(t, savedCheck), `"verdict": "CRITICAL"`)
	call(t, "check", "--load", writeConfig(t, other)).want(1, "another verdict", "CRITICAL")
}

func TestLoadShowsAgesAsTheyWere(t *testing.T) {
	old := regexp.MustCompile(`"20\d\d-`).ReplaceAllString(lab.ReadFile(t, savedCheck), `"2001-`)
	if got := call(t, "check", "--load", writeConfig(t, old)).want(1, "SINCE"); !regexp.MustCompile(`(?m)^ib0 .* \d+s$`).MatchString(got.stdout) {
		t.Errorf("the cable was pulled seconds before, but:\n%s", got.stdout)
	}
}

// A maintainer loads files from strangers.
func TestTextInASavedCheckStaysText(t *testing.T) {
	const hostile = `\u001b[2J\u009b\u202e\r`
	good, file := lab.ReadFile(t, savedCheck), filepath.Join(t.TempDir(), "check.json")
	var files []string
	for _, at := range regexp.MustCompile(`(?m)",?$`).FindAllStringIndex(good, -1) { // the end of each value
		files = append(files, good[:at[0]]+hostile+good[at[0]:])
	}
	for _, name := range []string{"ib0", "ib1", "bond0", "sim1"} { // these are in paths too
		files = append(files, strings.ReplaceAll(good, name, name+hostile))
	}
	shown := 0
	for _, content := range files {
		lab.WriteFile(t, file, content)
		got := call(t, "check", "--load", file)
		if strings.ContainsAny(got.stdout+got.stderr, "\x1b\u009b\u202e\r") {
			t.Errorf("%q", got.stdout+got.stderr)
		}
		if strings.Contains(got.stdout, "[2J") {
			shown++
		}
	}
	if shown < 4 {
		t.Errorf("the text was shown only %d times", shown)
	}
}

func TestRememberedGroupDoesNotExpireInASavedCheck(t *testing.T) {
	f := newFabric(t, lab.Spec{Partitions: "Default=0x7fff : ALL=full;"})
	state, now := sysfs.New(t), time.Now().UTC()
	state.Write("groups.json", fmt.Sprintf(`{"version":1,"groups":[{"guid":"%d","pkey":65535,"asked":%q,"rate":7,"mtu":4,"qkey":2843}]}`,
		uint64(f.Port("edr").GID.GUID()), now.Format(time.RFC3339)))
	file := filepath.Join(t.TempDir(), "check.json")
	saved := finish(t, f.Agent("edr", "check", "--config", writeConfig(t, ""), "--state-dir", state.Root, "--save", file)).want(2, "bring it back (40 Gb/s")

	old := strings.ReplaceAll(lab.ReadFile(t, file), now.Format(`"2006-`), now.AddDate(-4, 0, 0).Format(`"2006-`))
	call(t, "check", "--load", writeConfig(t, old)).wantSameAs(saved)
}

func TestBadUseOfSaveAndLoad(t *testing.T) {
	tree := sysfs.New(t)
	call(t, "check", "--load", savedCheck, "--root", tree.Root).want(3, "use --load or --root")
	call(t, "check", "--load", savedCheck, "--config", writeConfig(t, "")).want(3, "use --load or --config")
	call(t, "check", "--load", savedCheck, "ib7").want(3, `"ib7" is not`)
	call(t, "check", "--load", tree.Root).want(3, "is a directory")
	call(t, "check", "--load", writeConfig(t, checkTree(t, tree, "", "--json").stdout)).want(3, "is not a file from `ipoib-agent check --save`")
	call(t, "check", "--load", "").want(3, "empty")
	call(t, "check", "--save", "").want(3, "empty")
	call(t, "check", "--load", tree.Root+"/absent").want(3, "no such file")
	checkTree(t, tree, "", "--save", tree.Root+"/absent/check.json").want(3, "cannot write")
}
