package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestFabricKeys(t *testing.T) {
	c := mustParse(t, `[sa]
key_file = "/etc/ipoib-agent/sa.key"
[Fabric]
watchers = ["MGMT1.example.org", " mgmt2", "mgmt1"]
interval = "5m"
expect_hosts = "cpu[001-200]"
expect_file = "/e.toml"
node_name_map = "/names"
pace = 500`)
	if diff := cmp.Diff(Fabric{[]string{"mgmt1", "mgmt2"}, 5 * time.Minute, "cpu[001-200]", 500, "/e.toml", "/names"}, c.Fabric); diff != "" || c.SAKeyFile != "/etc/ipoib-agent/sa.key" {
		t.Errorf("%s%s", diff, c.SAKeyFile)
	}
	for source, want := range map[string]string{
		`fabric.watchers = ["a", "b", "c", "d", "e"]`: "limit of 4",
		`fabric.watchers = ["*"]`:                     "not the name of one host",
		`fabric.watchers = "mgmt[1-2]"`:               "not the name of one host",
		`fabric.interval = "500ms"`:                   `from "1s" to "24h"`,
		`fabric.expect_hosts = "n[3-1"`:               "fabric.expect_hosts",
		`fabric.pace = 0`:                             "from 10 to 20,000",
		`watchers = ["a"]`:                            "belongs under [fabric]",
		`sa.key_file = "0x5ec7e7"`:                    "whole path of a file",
		`sa.key_file = 0x5ec7e7`:                      "whole path of a file",
	} {
		if _, err := parse(source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "5ec7e7") {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}
