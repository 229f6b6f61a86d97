package main

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/debian"
	"ipoib-agent/internal/test/lab"
)

// This runs the example of plan's help on OpenSM, which never gets a signal.
func TestAStagedEditWaitsAndASavedOneGoesLive(t *testing.T) {
	fabric := lab.Start(t, lab.Spec{
		Hosts:      []lab.Host{{Name: "gpu01", Link: "4xEDR"}, {Name: "gpu02", Link: "4xEDR"}, {Name: "other", Link: "4xEDR"}},
		Partitions: "Default=0x7fff,ipoib : ALL=full;\nstorage=0x10,ipoib : SELF=full;",
	})
	discover := fabric.Command("sm", "ibnetdiscover")
	dir := discover.Dir // has OpenSM's partitions.conf
	lab.WriteFile(t, filepath.Join(dir, "discovered"), lab.Output(t, discover))
	shell := func(script string) {
		patch := debian.Unpack(t, "patch").Command("patch")
		sh := exec.Command("sh", "-ec", "conf=partitions.conf; ibnetdiscover() { cat discovered; }\n"+script)
		sh.Dir, sh.Env = dir, append(patch.Env, "PATH="+filepath.Dir(lab.Binary(t))+":"+filepath.Dir(patch.Path)+":/usr/bin:/bin")
		lab.Output(t, sh)
	}
	rebootAnotherHost := func() {
		fabric.SM.AwaitSweep(func() { fabric.Unplug("other") })
		fabric.SM.AwaitSweep(func() { fabric.Replug("other") })
	}
	isMember := func(host string) bool { return slices.Contains(fabric.PKeyTable(host), 0x8010) }

	_, example, _ := strings.Cut(planCommand().Example, "conf=/etc/opensm/partitions.conf\n")
	stage, goLive, _ := strings.Cut(example, "# Let it go live.")
	shell(stage)
	rebootAnotherHost()
	if isMember("gpu01") || isMember("gpu02") {
		t.Error("the staged copy went live")
	}
	shell(goLive)
	rebootAnotherHost()
	if !isMember("gpu01") || !isMember("gpu02") || isMember("other") {
		t.Error("the saved edit did not go live as it was asked for")
	}
}
