package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"ipoib-agent/internal/base/glob"
	"ipoib-agent/internal/base/tomlfile"
	"ipoib-agent/internal/ib/ibtoml"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const maxExpectations = 256

// These are the bounds, in bytes, of the IP MTU of an IPoIB interface. The largest needs connected mode.
const (
	smallestIPMTU      = 68
	largestDatagramMTU = 4092
	largestIPoIBMTU    = 65520
)

// An Expectation is one [[expect]] table of the configuration. It describes IPoIB interfaces that the host must have,
// and that must be up and have joined their broadcast group. A field with its zero value is not checked.
type Expectation struct {
	Interface   string  // a glob for the name of the interface, or of its bond
	PKey        sa.PKey // the partition; the full-membership bit is always set, whatever Membership asks
	Count       int     // the host has at least so many such interfaces
	MinPortRate rate.Rate
	// MinMTU is the least MTU of the interface, in bytes.
	MinMTU     int
	Mode       string // "datagram" or "connected"
	Address    string // a subnet, such as "10.1.0.0/16", in which the interface or its bond has an address
	Membership string // "full" or "limited"
}

// Concerns reports whether an interface has the name and the P_Key that e asks for. If e leaves out the name or the
// P_Key, any will do.
func (e Expectation) Concerns(name string, pkey sa.PKey) bool {
	return (e.Interface == "" || glob.Match(e.Interface, name)) && (e.PKey == 0 || e.PKey == pkey)
}

// String returns the expectation as key=value pairs, such as "interface=ib* count=2". Equal expectations give equal
// strings.
func (e Expectation) String() string {
	var words []string
	add := func(isSet bool, key string, value any) {
		if isSet {
			words = append(words, fmt.Sprintf("%s=%v", key, value))
		}
	}
	add(e.Interface != "", "interface", e.Interface)
	add(e.PKey != 0, "pkey", e.PKey)
	add(true, "count", e.Count)
	add(e.MinPortRate != 0, "min_port_rate", e.MinPortRate.Gbps())
	add(e.MinMTU != 0, "min_mtu", e.MinMTU)
	add(e.Mode != "", "mode", e.Mode)
	add(e.Address != "", "address", e.Address)
	add(e.Membership != "", "membership", e.Membership)
	return strings.Join(words, " ")
}

func expectationKeys(file *tomlfile.File, e *Expectation) tomlfile.Keys {
	return tomlfile.Keys{
		"interface":     tomlfile.Into(&e.Interface, interfaceGlob),
		"pkey":          tomlfile.Into(&e.PKey, ibtoml.PKey(file)),
		"count":         tomlfile.Into(&e.Count, tomlfile.Integer[int](1, 4096)),
		"min_port_rate": tomlfile.Into(&e.MinPortRate, ibtoml.Rate),
		"min_mtu":       tomlfile.Into(&e.MinMTU, tomlfile.Integer[int](smallestIPMTU, largestIPoIBMTU)),
		"mode":          tomlfile.Into(&e.Mode, tomlfile.OneOf("datagram", "connected")),
		"address":       tomlfile.Into(&e.Address, subnet),
		"membership":    tomlfile.Into(&e.Membership, tomlfile.OneOf[string](mcast.Full, mcast.Limited)),
	}
}

func readExpectations(file *tomlfile.File, entries []*tomlfile.Table) []Expectation {
	var all []Expectation
	for _, entry := range entries {
		e := Expectation{Count: 1}
		entry.Apply(expectationKeys(file, &e))

		// The next two checks refuse expectations that no host could meet. Such an expectation would get the whole
		// cluster drained.
		if e.Count > 1 && e.Interface != "" && !strings.ContainsAny(e.Interface, "*?[") {
			entry.Problemf("count", `only one interface can be called %s; for several, write a glob such as "ib*"`,
				tomlfile.Show(e.Interface))
		}
		if e.Mode == "datagram" && e.MinMTU > largestDatagramMTU {
			entry.Problemf("min_mtu", "in datagram mode an interface's MTU is at most %d, "+
				"which is 4 bytes below the group's", largestDatagramMTU)
		}
		if !slices.Contains(all, e) {
			all = append(all, e)
		}
	}
	return all
}

func interfaceGlob(value any) (string, error) {
	pattern, _ := plainString(value)
	if !isGlob(pattern) {
		return "", fmt.Errorf(`%s is not one interface name or glob, such as "ib0" or "ib*"`, tomlfile.Show(value))
	}
	return pattern, nil
}

// subnet parses an IP subnet such as "10.1.0.0/16". It refuses a link-local one, and one without a prefix length.
// "10.1.0.0" alone would be one address that no host has, so every host would fail the check and the whole cluster
// would be drained.
func subnet(value any) (string, error) {
	p, err := netip.ParsePrefix(strings.ReplaceAll(tomlfile.Scalar(value), " ", ""))
	switch {
	case err != nil || p.Addr().Is4In6():
		return "", fmt.Errorf(`%s is not a subnet with its length, such as "10.1.0.0/16"; `+
			`for one address, write "10.1.2.3/32"`, tomlfile.Show(value))
	case p.Addr().IsLinkLocalUnicast():
		return "", fmt.Errorf("%s is link-local, and such addresses do not count", tomlfile.Show(value))
	}
	return p.Masked().String(), nil
}
