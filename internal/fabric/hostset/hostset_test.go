package hostset

import (
	"fmt"
	"strings"
	"testing"

	"ipoib-agent/internal/fabric/subnet"
)

// Each host is written as its name and the numbers of its adapters.
func TestKinds(t *testing.T) {
	for hosts, want := range map[string]string{
		"gpu1:0123 gpu2:013 gpu3:0123":         "gpu1 gpu2 gpu3",
		"gpu1:01 gpu2:1 gpu3:01":               "gpu1 gpu2 gpu3",
		"oss1:01 oss2:01 oss3:01 client1:0":    "oss1 oss2 oss3 | client1",
		"n1:01234567 n2:01234567 n3:01 n4:01":  "n1 n2 | n3 n4",
		"gpu1:0123 gpu2:0123 spare:013 nas:01": "gpu1 gpu2 spare | nas",
		"backup:01 nas:01 login:0":             "backup | login | nas",
		"alpha:0123 beta:0123 gamma:012":       "alpha beta gamma",
		"r1-n1:01 r2-n1:01 r2-oss1:01":         "r1-n1 r2-n1 | r2-oss1",
	} {
		var all []*Host
		for word := range strings.FieldsSeq(hosts) {
			name, adapters, _ := strings.Cut(word, ":")
			var ports []*subnet.Port
			for _, number := range adapters {
				ports = append(ports, &subnet.Port{End: subnet.End{Node: fmt.Sprintf("%s mlx5_%c", name, number), Number: 1}})
			}
			all = append(all, NewHost(name, ports))
		}
		var kinds []string
		for _, kind := range New(all).Kinds {
			var names []string
			for _, h := range kind.Hosts {
				names = append(names, h.Name)
			}
			kinds = append(kinds, strings.Join(names, " "))
		}
		if got := strings.Join(kinds, " | "); got != want {
			t.Errorf("%s gives %q, want %q", hosts, got, want)
		}
	}
}
