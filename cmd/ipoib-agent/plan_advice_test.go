package main

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/test/lab"
	"ipoib-agent/sa"
)

// The tenant acme has gpu001 and gpu002, and beta has gpu003 and gpu004. Each host has a
// second adapter, which is in no partition. The host new1 is nobody's yet.
const (
	limitedTenants = `Default=0x7fff,ipoib : ALL=limited, SELF=full;
storage=0x10,ipoib : <oss01>=full, <sm>=full, <gpu001>=limited, <gpu002>=limited, <gpu003>=limited, <gpu004>=limited;
acme=0x21,ipoib : <gpu001>=full, <gpu002>=full;
beta=0x22,ipoib : <gpu003>=full, <gpu004>=full;
`
	limitedTenantsExpected = `shared = "sm,oss01"
[[partition]]
pkey = 0x8010
full = "oss01,sm"
limited = "gpu[001-004]:mlx5_0"
ipoib = "hosts"
[[partition]]
pkey = 0x8021
tenant = "acme"
full = "gpu[001-002]:mlx5_0"
ipoib = "none"
[[partition]]
pkey = 0x8022
tenant = "beta"
full = "gpu[003-004]:mlx5_0"
ipoib = "none"
`
)

var offeredEdit = regexp.MustCompile("ipoib-agent plan ([^`\n]*) --diff")

// Every command is asked about a fabric of tenants, also about things that a tenant should
// not have. Each edit that one of them offers is then made, and OpenSM says who can talk.
func TestNoOfferedEditJoinsTenants(t *testing.T) {
	for name, fault := range map[string][]string{
		"healthy":             nil,
		"a host is left out":  {", <gpu002>=full", "", "<gpu001>=limited, ", ""},
		"hosts are limited":   {"<gpu001>=full, <gpu002>=full", "<gpu001>=limited, <gpu002>=limited", "<oss01>=full, ", "<oss01>=limited, "},
		"there are no groups": {",ipoib", ""},
		"nothing is shared":   {"storage=", "# storage="},
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && fault != nil {
				t.Skip("the healthy fabric stands for all")
			}
			t.Parallel()
			c := startTenantCloud(t, strings.NewReplacer(fault...).Replace(limitedTenants))
			offers := c.collectOffers()
			if len(offers) == 0 {
				t.Fatal("no command offers an edit")
			}
			if fault == nil && c.follow("--partitions /etc/opensm/partitions.conf --pkey 0xffff --add "+c.guid("gpu001")) == "" {
				t.Fatal("this test does not see the harm of a tenant's host that is a full member of Default")
			}
			for _, flags := range slices.Sorted(maps.Keys(offers)) {
				t.Logf("%d commands offer %s", len(offers[flags]), flags)
				if harm := c.follow(flags); harm != "" {
					t.Errorf("%s after `plan %s`, which is offered by:\n%s", harm, flags, strings.Join(offers[flags], "\n"))
				}
			}
		})
	}
}

type tenantCloud struct {
	*testing.T
	fabric  *lab.Fabric
	cluster *lab.Cluster
	conf    string
	expect  string // a path
}

func startTenantCloud(t *testing.T, conf string) tenantCloud {
	cluster := lab.Rails{Hosts: 4, Rails: 2, Servers: []string{"oss01", "new1"}}.Build()
	for _, a := range cluster.Adapters {
		conf = strings.ReplaceAll(conf, "<"+a.Host+">", cluster.Adapter(a.Host, 0).GUID().String())
	}
	fabric := lab.Start(t, lab.Spec{Net: cluster.Net(), Partitions: conf})
	for _, pkey := range []sa.PKey{sa.DefaultPKey, 0x8010, 0x8021, 0x8022} {
		fabric.Join(pkey, cluster.Adapters...) // the SA refuses those that are no members
	}
	return tenantCloud{t, fabric, cluster, conf, writeConfig(t, limitedTenantsExpected)}
}

func (c tenantCloud) guid(host string) string { return c.cluster.Adapter(host, 0).GUID().String() }

// collectOffers returns, for the flags of each offered edit, the commands that offer it.
func (c tenantCloud) collectOffers() map[string][]string {
	offers := map[string][]string{}
	ask := func(node, settings, command string) {
		args := append(strings.Fields(command), "--config", writeConfig(c, settings))
		r := finish(c.T, c.fabric.Agent(node, args...))
		if strings.Contains(r.stderr, "unknown flag") {
			c.Fatalf("%s: %s", command, r.stderr)
		}
		for _, match := range offeredEdit.FindAllStringSubmatch(r.stdout+r.stderr, -1) {
			offers[match[1]] = append(offers[match[1]], fmt.Sprintf("  on %s, with %q: %s", node, settings, command))
		}
	}
	key := lab.KeyConfig(c, 1)
	for _, pkey := range []string{"", "0xffff", "0x8010", "0x8021", "0x8022"} {
		group, only := "", ""
		if pkey != "" {
			group, only = "[[group]]\npkey = "+pkey+"\n", " --pkey "+pkey
		}
		for _, node := range []string{"gpu001-0", "gpu002-0", "new1-0"} {
			ask(node, group, "check")
		}
		for _, asker := range []struct{ node, settings string }{{"sm", key}, {"sm", ""}, {"gpu001-0", ""}} {
			commands := []string{
				"reach gpu001 gpu002", "reach gpu001 gpu003", "reach gpu001 oss01", "reach gpu001 new1",
				"reach gpu001:mlx5_1 gpu003:mlx5_1", "reach gpu001:mlx5_1 gpu003", "reach --among gpu[001-003]", "fabric --expect-hosts gpu[001-004]",
			}
			if asker.settings == key {
				commands = append(commands, "fabric --expect "+c.expect, "reach gpu002 gpu003 --expect "+c.expect)
			}
			for _, command := range commands {
				ask(asker.node, asker.settings, command+only)
			}
		}
	}
	return offers
}

// follow makes an edit on the fabric as it was at first. It returns the harm that this does, if any.
func (c tenantCloud) follow(flags string) (harm string) {
	c.fabric.SetPartitions(c.conf)
	c.fabric.SM.Sweep()
	snapshot := filepath.Join(c.TempDir(), "fabric.json")
	finish(c.T, c.fabric.Agent("sm", "fabric", "--save", snapshot))
	names := finish(c.T, c.fabric.Agent("sm", "fabric", "--names")).stdout
	flags = strings.NewReplacer("/etc/opensm/partitions.conf", writeConfig(c, c.conf), "fabric.json", snapshot).Replace(flags)
	r := call(c.T, slices.Concat([]string{"plan", "--diff", "--node-name-map", writeConfig(c, names)}, strings.Fields(flags))...)
	if r.code > 1 {
		return "plan gives no edit: " + r.stderr
	}
	c.fabric.SetPartitions(lab.Patched(c, c.conf, r.stdout))
	c.fabric.SM.Sweep()
	for _, from := range c.cluster.AdaptersOf("gpu001", "gpu002") {
		for _, to := range c.cluster.AdaptersOf("gpu003", "gpu004") {
			if c.fabric.CanTalk(from.Node, to.Node) {
				return from.Description + " can talk to " + to.Description
			}
		}
	}
	return ""
}
