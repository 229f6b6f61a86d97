package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"ipoib-agent/internal/base/glob"
	"ipoib-agent/mcast"
	"ipoib-agent/rate"
	"ipoib-agent/sa"
)

const maxExpectations = 256

// The MTUs that an IPoIB interface can have.
const smallestIPMTU, largestDatagramMTU, largestIPoIBMTU = 68, 4092, 65520

// An Expectation is an [[expect]]: interfaces that the host must have, up and in
// their group. A zero field asks for nothing.
type Expectation struct {
	Interface   string  // a glob; it may name a bond
	PKey        sa.PKey // with the membership bit
	Count       int     // at least so many
	MinPortRate rate.Rate
	MinMTU      int    // of the interface, in bytes
	Mode        string // "datagram" or "connected"
	Address     string // a subnet, such as "10.1.0.0/16", in which the interface or its bond has an address
	Membership  string // "full" or "limited"
}

// Concerns reports whether an interface has the name and the P_Key that e asks for.
func (e Expectation) Concerns(name string, pkey sa.PKey) bool {
	return (e.Interface == "" || glob.Match(e.Interface, name)) && (e.PKey == 0 || e.PKey == pkey)
}

// String is the same on all hosts that expect the same: "interface=ib* count=2".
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

func (k *checker) expectationKeys(e *Expectation) setters {
	return setters{
		"interface":     into(&e.Interface, interfaceGlob),
		"pkey":          into(&e.PKey, k.pkey),
		"count":         into(&e.Count, integer[int](1, 4096)),
		"min_port_rate": into(&e.MinPortRate, portRate),
		"min_mtu":       into(&e.MinMTU, integer[int](smallestIPMTU, largestIPoIBMTU)),
		"mode":          into(&e.Mode, either("datagram", "connected")),
		"address":       into(&e.Address, subnet),
		"membership":    into(&e.Membership, either(mcast.Full, mcast.Limited)),
	}
}

func (k *checker) expectations(value any) (all []Expectation) {
	for i, table := range k.tables("expect", value, maxExpectations) {
		e, name := Expectation{Count: 1}, fmt.Sprintf("[[expect]] %d: ", i+1)
		k.table(name, table, k.expectationKeys(&e))
		// No host could meet these, and so the whole cluster would be drained.
		if e.Count > 1 && e.Interface != "" && !strings.ContainsAny(e.Interface, "*?[") {
			k.problem(name+"count", `only one interface can be called %q; for several, write a glob such as "ib*"`, e.Interface)
		}
		if e.Mode == "datagram" && e.MinMTU > largestDatagramMTU {
			k.problem(name+"min_mtu", "in datagram mode an interface's MTU is at most %d, which is 4 bytes below the group's", largestDatagramMTU)
		}
		if !slices.Contains(all, e) {
			all = append(all, e)
		}
	}
	return all
}

func interfaceGlob(value any) (string, error) {
	pattern, _ := quoted(value)
	if !isGlob(pattern) {
		return "", fmt.Errorf(`%s is not one interface name or glob, such as "ib0" or "ib*"`, show(value))
	}
	return pattern, nil
}

func portRate(value any) (rate.Rate, error) {
	r, err := rate.Parse(scalar(value))
	if err != nil {
		return 0, fmt.Errorf(`%s is not a rate: write Gb/s (200, "100G") or a link ("HDR", "4xEDR"); `+"`ipoib-agent rates` lists them", show(value))
	}
	return r, nil
}

func either(a, b string) func(any) (string, error) {
	return func(value any) (string, error) {
		if s := scalar(value); s == a || s == b {
			return s, nil
		}
		return "", fmt.Errorf("%s is not %q or %q", show(value), a, b)
	}
}

// subnet demands the prefix length. Without it, "10.1.0.0" would be one address
// that no host has, and the whole cluster would be drained.
func subnet(value any) (string, error) {
	p, err := netip.ParsePrefix(strings.ReplaceAll(scalar(value), " ", ""))
	switch {
	case err != nil || p.Addr().Is4In6():
		return "", fmt.Errorf(`%s is not a subnet with its length, such as "10.1.0.0/16"; for one address, write "10.1.2.3/32"`, show(value))
	case p.Addr().IsLinkLocalUnicast():
		return "", fmt.Errorf("%s is link-local, and such addresses do not count", show(value))
	}
	return p.Masked().String(), nil
}
