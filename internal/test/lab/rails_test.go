package lab

import (
	"fmt"
	"regexp"
	"testing"
)

func TestRailsAreCabledAsIbnetdiscoverSeesThem(t *testing.T) {
	t.Parallel()
	c := Rails{Hosts: 4, Rails: 4, RailsPerLeaf: 2, HostsPerRack: 2, Servers: []string{"oss01"}}.Build()
	Cross(c.Adapter("gpu001", 0), c.Adapter("gpu001", 3))
	c.RemoveSwitch("leaf2-1")
	members := c.AdaptersOf("gpu001", "oss01")
	rules := "Default=0x7fff : ALL=full;\nown=0x10,ipoib : " + Members(members, "full") + ";"
	f := Start(t, Spec{Net: c.Net(), Partitions: rules})

	topology := f.Run("gpu002-1", "ibnetdiscover")
	for _, a := range c.Adapters {
		entry := fmt.Sprintf(`"%s"\n\[1\]\(%x\).*\[%d\].*"%s"`, a.Description, uint64(a.GUID()), a.LeafPort, a.Leaf)
		if found := regexp.MustCompile(entry).MatchString(topology); found != (a.Leaf != "leaf2-1") {
			t.Errorf("%+v: found is %v, in\n%s", a, found, topology)
		}
	}
	outsider := c.Adapter("gpu002", 0)
	if refused := f.Join(0x8010, append(members, outsider)...); len(refused) != 1 || refused[0] != outsider {
		t.Errorf("the SA refused %v", refused)
	}
	if !f.IsMember("gpu001-2", 0x8010) {
		t.Error("gpu001 has not joined")
	}
}
