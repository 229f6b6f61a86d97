package reach

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/read/trace"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// Here the real OpenSM is the judge. No verdict may differ from the paths and joins
// that the two ports got themselves, and a port that can know must not say "unknown".
func TestVerdictsAgreeWithOpenSM(t *testing.T) {
	if testing.Short() {
		t.Skip("needs OpenSM")
	}
	seen := map[string]int{}
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			c := newCluster(t, seed)
			for range 20 {
				a, b, third := oneOf(c.random, c.nodes[1:]...), oneOf(c.random, c.nodes[1:]...), oneOf(c.random, c.nodes...)
				if a.host == b.host || a.host == "h0" || b.host == "h0" {
					continue
				}
				for _, asker := range []*node{a, b, c.nodes[0], third} {
					for _, dialect := range []string{"OpenSM", oneOf(c.random, "mlx4", "opafm", "enhanced trust")} {
						trial := trial{c, asker, view{asker.name, dialect, c.random.IntN(3) == 0}, pair.Question{PKey: oneOf(c.random, 0, oneOf(c.random, c.pkeys...))}, nil, nil}
						trial.q.From, trial.from = trial.name(a, true)
						trial.q.To, trial.to = trial.name(b, false)
						trial.run(seen)
					}
				}
			}
		})
	}
	t.Log(seen)
	for _, kind := range []string{
		"ok", "no_shared_partition", "both_limited", "no_group", "port_too_slow", "mtu_too_small", "not_joined", "unknown",
		"partition_fails", "port_fails", "edit held back", "way of 1", "way of 3", "another way back", "mlx4", "opafm", "enhanced trust",
	} {
		if seen[kind] == 0 {
			t.Errorf("no seed had the case %q", kind)
		}
	}
}

// A trial is one question, and the ports that its ends stand for.
type trial struct {
	*cluster
	asker *node
	view
	q        pair.Question
	from, to []*node
}

// name picks a way to name a port, or its whole host.
func (t *trial) name(n *node, isFrom bool) (pair.Name, []*node) {
	switch {
	case n == t.asker && isFrom:
		return pair.Name{}, []*node{n}
	case n.host == t.asker.host || t.random.IntN(3) == 0 || !t.hasTables():
		return pair.Name{GUID: n.guid}, []*node{n}
	}
	return pair.Name{Host: fmt.Sprintf(oneOf(t.random, "%s", "%s-ib", "%s.example.org", "%s-IB0.example.org"), n.host)},
		slices.DeleteFunc(slices.Clone(t.nodes), func(other *node) bool { return other.host != n.host })
}

func (t *trial) hasTables() bool { return t.dialect != "enhanced trust" || t.keyed }

func (t *trial) isEnd() bool { return t.from[0] == t.asker || t.to[0] == t.asker }

func (t *trial) sees(n *node) bool {
	return n == t.asker || slices.ContainsFunc(t.pkeys, func(pkey sa.PKey) bool { return t.asker.hasPath(n, pkey) })
}

// any reports whether some port of each end makes a pair that fits.
func (t *trial) any(fits func(a, b *node) bool) bool {
	return slices.ContainsFunc(t.from, func(a *node) bool { return slices.ContainsFunc(t.to, func(b *node) bool { return fits(a, b) }) })
}

func (t *trial) worksIn(pkey sa.PKey) bool {
	return t.any(func(a, b *node) bool { return causes(a, b, pkey)[0] == "ok" })
}

func (t *trial) run(seen map[string]int) {
	logged := strings.Count(t.SM.Log(), "ERR ")
	r, _ := ask(t, t.Fabric, t.view, t.q)
	fail := func(format string, args ...any) {
		t.Errorf("%+v, %+v: %s\n%s", t.view, t.q, fmt.Sprintf(format, args...), textOf(t, r))
	}
	if logged = strings.Count(t.SM.Log(), "ERR ") - logged; logged > trace.MostLogLines {
		fail("OpenSM logged %d errors", logged)
	}
	pkeys := slices.DeleteFunc(slices.Clone(t.pkeys), func(pkey sa.PKey) bool { return t.q.PKey != 0 && t.q.PKey != pkey })
	seesBoth := !slices.ContainsFunc(slices.Concat(t.from, t.to), func(n *node) bool { return !t.sees(n) })
	canKnow := t.asker == t.nodes[0] || t.isEnd() && seesBoth
	seen[string(r.Reason)]++
	if r.Reason == Unknown {
		if canKnow || r.Reachable != nil || r.Severity != finding.Unknown || r.Hint == "" {
			fail("it can know, or does not say where to ask")
		}
		return
	}
	seen[t.dialect]++
	t.checkAdvice(r, seen, fail)

	find := func(e End) *node {
		return t.nodes[slices.IndexFunc(t.nodes, func(n *node) bool { return n.guid.String() == e.GUID })]
	}
	a, b := find(r.From), find(r.To)
	pkey := t.pkeys[slices.IndexFunc(t.pkeys, func(pkey sa.PKey) bool { return pkey.String() == r.PKey })]
	if !slices.Contains(t.from, a) || !slices.Contains(t.to, b) || *r.Reachable != (r.Reason == mcast.OK) {
		fail("it judged other ports, or contradicts itself")
	}
	if met := causes(a, b, pkey); !slices.Contains(met, r.Reason) && (met[0] == "ok" || r.Reason == "ok" || t.knowsCause(pkey, met)) {
		fail("the ports met %v", met)
	}
	var failing []string
	for _, pkey := range pkeys {
		// A third host is told of only one partition that it is not in. The report says so.
		excused := !t.isEnd() && !t.asker.isIn(pkey) && t.q.PKey == 0 && !t.keyed && strings.Contains(fmt.Sprint(r.Notes), "only its own partitions")
		if t.worksIn(pkey) && !*r.Reachable && !excused {
			fail("they can talk in %v", pkey)
		}
		if !t.worksIn(pkey) && t.asker.isIn(pkey) && t.any(func(a, b *node) bool { return a.joins[pkey] == "ok" || b.joins[pkey] == "ok" }) {
			failing = append(failing, pkey.String())
		}
	}
	if !*r.Reachable {
		return
	}
	if canKnow {
		t.checkFindings(r, pkeys, failing, seen, fail)
	}
	if own := a.paths[pathQuestion{to: b.guid, pkey: pkey}]; *r.Path != (Path{own.Rate.Gbps(), own.MTU.Bytes()}) {
		fail("the port's own path is %+v", own)
	}
	if r.Hops == nil && t.asker.isFull(sa.DefaultPKey) && t.hasTables() {
		fail("it shows no way")
	}
	if r.Hops != nil {
		out, back := t.trace(a, b), t.trace(b, a)
		if !slices.Equal(outline(r.Hops), out) || !slices.Equal(outline(r.HopsBack), back) {
			fail("ibtracert says %q, and back %q", out, back)
		}
		seen[fmt.Sprint("way of ", len(out))]++
		seen["another way back"] += strings.Count(textOf(t, r), "The way back")
	}
}

// hasOwnPartition reports whether one of some ports is in a partition beside the default one and except.
func (t *trial) hasOwnPartition(ports []*node, except sa.PKey) bool {
	return slices.ContainsFunc(t.pkeys[1:], func(pkey sa.PKey) bool {
		return pkey != except && slices.ContainsFunc(ports, func(n *node) bool { return n.isIn(pkey) })
	})
}

// checkFindings is for two hosts that can talk. Failing has the partitions that one of them has joined in vain.
func (t *trial) checkFindings(r *Report, pkeys []sa.PKey, failing []string, seen map[string]int, fail func(string, ...any)) {
	counts := map[string]int{}
	for _, f := range r.Findings {
		counts[f.Code]++
		seen[f.Code]++
	}
	if len(r.Findings) != counts[partitionFails]+counts[portFails] || (r.Severity == finding.Warning) != (len(r.Findings) > 0) {
		fail("it has the findings %v", counts)
	}
	mayFailPort, mustFailPort := false, false
	for _, pkey := range pkeys {
		_, named, _ := strings.Cut(r.Summary, "but not in ")
		named, _, _ = strings.Cut(named, ":")
		isNamed := strings.Contains(named, pkey.String())
		bothLimited := func(a, b *node) bool { return causes(a, b, pkey)[0] == "both_limited" }
		isKeptOut := func(ports []*node) bool {
			whole := slices.DeleteFunc(slices.Clone(t.nodes), func(n *node) bool { return n.host != ports[0].host })
			return t.hasOwnPartition(whole, pkey) &&
				slices.ContainsFunc(ports, func(n *node) bool { return !n.isIn(pkey) && !n.isFull(sa.DefaultPKey) })
		}
		mayBeByDesign := t.any(bothLimited) || isKeptOut(t.from) || isKeptOut(t.to)
		switch fails := slices.Contains(failing, pkey.String()); {
		case isNamed && !fails, !isNamed && fails && !mayBeByDesign:
			fail("the partitions that are used in vain are %v", failing)
		case isNamed && !t.any(func(a, b *node) bool { return !bothLimited(a, b) }) && t.asker.isFull(pkey):
			fail("in %v they are only two limited members", pkey)
		}
		if !t.worksIn(pkey) {
			continue
		}
		mayFailPort = mayFailPort || t.any(func(a, b *node) bool { return a.isIn(pkey) && b.isIn(pkey) && causes(a, b, pkey)[0] != "ok" })
		for _, n := range slices.Concat(t.from, t.to) {
			works := t.any(func(a, b *node) bool { return (a == n || b == n) && causes(a, b, pkey)[0] == "ok" })
			mustFailPort = mustFailPort || n.joins[pkey] == "ok" && !works && t.asker.isIn(pkey)
		}
	}
	if counts[portFails] > 0 && !mayFailPort || counts[portFails] == 0 && mustFailPort {
		fail("some port fails: %t; some port has joined in vain: %t", mayFailPort, mustFailPort)
	}
}

var offeredEdit = regexp.MustCompile(`--pkey (0x\w+) --add (\S+)`)

// checkAdvice requires that no hint ends the isolation of a port that has a partition of its own.
func (t *trial) checkAdvice(r *Report, seen map[string]int, fail func(string, ...any)) {
	hints := r.Hint
	for _, f := range r.Findings {
		hints += f.Hint
	}
	seen["edit held back"] += strings.Count(hints, "of its own, and")
	for _, edit := range offeredEdit.FindAllStringSubmatch(hints, -1) {
		for _, n := range t.nodes {
			if !strings.Contains(edit[2], n.guid.String()) {
				continue
			}
			hasOwn := slices.ContainsFunc(t.pkeys[1:], func(pkey sa.PKey) bool {
				isIn := func(sibling *node) bool { return sibling.host == n.host && sibling.isIn(pkey) }
				return pkey.String() != edit[1] && slices.ContainsFunc(t.nodes, isIn)
			})
			isOnePort := len(t.from) == 1 && len(t.to) == 1
			if hasOwn && !n.isFull(sa.DefaultPKey) && (isOnePort || edit[1] == "0xffff") {
				fail("it offers %q, though that port has the P_Keys %v", edit[0], n.pkeys)
			}
		}
	}
}

// knowsCause reports whether the SA shows the asking port which of some faults it is.
func (t *trial) knowsCause(pkey sa.PKey, met []mcast.Reason) bool {
	switch {
	case slices.Contains(met, "mtu_too_small") && t.dialect == "opafm": // it makes up the MTUs of ports
		return false
	case slices.Contains(met, "mtu_too_small") || slices.Contains(met, "port_too_slow"):
		return t.hasTables() && t.asker.isFull(pkey)
	}
	return t.asker.isFull(pkey)
}

func outline(hops []Hop) (words []string) {
	for _, h := range hops {
		words = append(words, fmt.Sprintf("%d %s %d", h.InPort, h.Node, h.Port))
	}
	return words
}

var traced = regexp.MustCompile(`(?m)^\[(\d+)\] -> (\w+) port \{.*\}\[(\d+)\] lid .* "(.*)"`)

// trace asks the switches themselves.
func (t *trial) trace(from, to *node) (words []string) {
	lines := traced.FindAllStringSubmatch(t.Fabric.Run("sm", "ibtracert", fmt.Sprint(from.lid), fmt.Sprint(to.lid)), -1)
	for i, line := range lines {
		if line[2] == "switch" {
			words = append(words, fmt.Sprintf("%s %s %s", line[3], line[4], lines[i+1][1]))
		}
	}
	return words
}
