package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

func TestFabricWithTheKeyLogsNothingAndShowsNoKey(t *testing.T) {
	const saKey, mKey, smKey = 0x5a5a1234abcd0001, 0x6b6b1234abcd0002, 0x7c7c1234abcd0003
	r := newRack(t, lab.Spec{
		Partitions: "Default=0x7fff,ipoib : ALL=full;\na=1,ipoib : 0x1001=full, 0x2001=limited;",
		Options:    fmt.Sprintf("sa_key %#x\nm_key %#x\nsm_key %#x", saKey, mKey, smKey),
	}, "4xEDR", "4xEDR", "4xEDR")
	r.joinAll(sa.DefaultPKey)
	r.joinAll(0x8001)
	saved, config := filepath.Join(t.TempDir(), "saved"), writeConfig(t, lab.KeyConfig(t, saKey))

	before := len(r.SM.Log())
	text, asJSON := r.look("--config", config, "--save", saved, "--node", "*").want(0, "limited member, in the group"), r.look("--config", config, "--json")
	if log := r.SM.Log()[before:]; strings.Contains(log, " ERR ") {
		t.Errorf("OpenSM logged:\n%s", log)
	}
	all := text.stdout + text.stderr + asJSON.stdout + asJSON.stderr + lab.ReadFile(t, saved)
	for _, key := range []uint64{saKey, mKey, smKey} {
		if strings.Contains(all, fmt.Sprintf("%x", key)) || strings.Contains(all, fmt.Sprint(key)) {
			t.Errorf("%#x is in:\n%s", key, all)
		}
	}
	if info, err := os.Stat(saved); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("what only the key shows was saved as %v, %v", info.Mode(), err)
	}

	wrong := writeConfig(t, lab.KeyConfig(t, 2)+"timeout = '500ms'")
	r.look("--config", wrong).want(3, "UNKNOWN: the SA does not accept the key", "sa.key, so this was read without it", "5 of 5 ports")
	r.SM.Signal(syscall.SIGSTOP)
	if dead := r.look("--config", wrong).want(3, "nothing is known"); strings.Contains(dead.stdout, "key") {
		t.Errorf("a dead SA is blamed on the key:\n%s", dead.stdout)
	}
}

func TestWithoutTheKeyARunAddsAboutTwoMegabytesToTheLog(t *testing.T) {
	conf := "Default=0x7fff : ALL=full;"
	for pkey := 1; pkey <= 60; pkey++ {
		conf += fmt.Sprintf("\np%d=%[1]d,ipoib,rate=7 : 0x1001=full, 0x2001=full;", pkey)
	}
	r := newRack(t, lab.Spec{Partitions: conf}, append([]string{"4xEDR", "4xDDR"}, strings.Fields(strings.Repeat("4xEDR ", 200))...)...)
	got := r.look().want(2, "it was asked who has joined, but not who is a member", "0x8031")
	if logged := strings.Count(r.SM.Log(), "ERR 1F1A"); logged < 9000 || logged > 10500 {
		t.Errorf("OpenSM logged %d lines", logged)
	}
	if n := strings.Count(got.stdout, "too slow for the group: n2"); n != 60 {
		t.Errorf("the slow member is named in %d partitions", n)
	}
}

func TestFabricSaysWhenItAddsMuchToTheLog(t *testing.T) {
	conf := "Default=0x7fff,ipoib : ALL=full;"
	for pkey := 1; pkey <= 25; pkey++ {
		conf += fmt.Sprintf("\np%d=%[1]d : 0x1001=full;", pkey)
	}
	r := newRack(t, lab.Spec{Partitions: conf}, strings.Fields(strings.Repeat("4xEDR ", 40))...)
	said := r.look().stderr
	if logged := strings.Count(r.SM.Log(), "ERR 1F1A"); logged != 1100 || !strings.Contains(said, "about 1,100 harmless lines") {
		t.Errorf("OpenSM logged %d lines, and fabric said %q", logged, said)
	}
	if said := r.look("--pkey", "0x8001").stderr + r.look("--config", writeConfig(t, lab.KeyConfig(t, 1))).stderr; said != "" {
		t.Errorf("fabric said %q", said)
	}
}
