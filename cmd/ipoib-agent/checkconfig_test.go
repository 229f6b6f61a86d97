package main

import (
	"fmt"
	"testing"
)

func TestCheckConfigSaysWhetherThisHostWatches(t *testing.T) {
	check := func(watcher string) result {
		return call(t, "check-config", writeConfig(t, fmt.Sprintf("sa.key_file = '/absent'\nfabric.watchers = [%q]", watcher)))
	}
	check(new(hostFlags).names()[0]).want(0, "this host watches", "its audits will fail", "/absent")
	if other := check("another-host").want(0, "not one of fabric.watchers"); other.stderr != "" {
		t.Error(other.stderr)
	}
}
