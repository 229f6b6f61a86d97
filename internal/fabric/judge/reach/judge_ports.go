package reach

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// missingPort explains why the partitions of the two ends could not be asked about.
func (j *judge) missingPort() Step {
	switch {
	case len(j.down) > 0:
		state := "is down"
		if j.down[0].State > mcast.Down {
			state = "has a link, but no subnet manager has made it Active"
		}
		return failed(LayerPorts, subnet.Absent, "this host's port %s %s", text.Clean(j.down[0].String()), state).advise("`ipoib-agent check` says more")
	case j.failure != nil:
		return j.unanswered(LayerPorts)
	case len(j.from.ports) == 0:
		return j.notFound(j.From, j.from)
	}
	return j.notFound(j.To, j.to)
}

// unanswered is the step for a question that has no answer.
func (j *judge) unanswered(layer Layer) Step {
	problem, explained := errors.AsType[*mcast.Problem](j.failure)
	switch {
	case j.failure == nil:
		return undecided(layer, "not asked, to keep the SM's log short").advise("ask about one partition, with --pkey")
	case explained:
		return undecided(layer, "%s", text.Clean(problem.Message)).advise("%s", text.Clean(problem.Hint))
	case j.fabric.From.Device == "":
		return undecided(layer, "%s", text.Clean(j.failure.Error()))
	}
	return undecided(layer, "the SA gave no answer (%s)", text.Clean(j.failure.Error())).
		advise("try again: a large fabric's SA is silent during a sweep. If that stays so, see whether the subnet manager runs")
}

// notFound says "absent" only if nothing can hide the host.
func (j *judge) notFound(name Name, e end) Step {
	what, before := name.String(), j.formerPorts(e)
	if len(e.hosts) > 0 {
		what = e.host()
	} else if e.guid != 0 {
		what = "port " + e.guid.String()
	}
	byGUID := e.guid != 0 || len(before) > 0
	switch device := j.deviceOf(e); {
	case name.isThisHost():
		return undecided(LayerPorts, "the port that asks does not see the one by which the route leaves").advise("leave out --device and --port")
	case !byGUID && len(e.hosts) == 0:
		return undecided(LayerPorts, "no host name is known for %s, and the SA knows no addresses", what).advise("give the peer's host name or port GUID")
	case device != nil:
		return undecided(LayerPorts, "%s is a %s, not a host", what, strings.ReplaceAll(string(device.Kind), "_", " "))
	case !byGUID && !j.fabric.KnowsPorts():
		return undecided(LayerPorts, "the SA does not list its ports, so %s cannot be found by its name", what).
			advise("give a port GUID or an IPoIB address, or a saved fabric with --since. Under NVIDIA's enhanced trust, names need sa.key_file")
	case !j.fabric.From.IsFull(sa.DefaultPKey):
		return undecided(LayerPorts, "%s is hidden or absent: this host is a limited member of the default partition, and sees only the ports that it can talk to", what).
			advise("%s%s", j.askElsewhere(), j.nearest(e))
	case len(before) > 0:
		return j.gone(what, before)
	}
	unnamed := slices.DeleteFunc(slices.Clone(j.fabric.Ports), func(p *subnet.Port) bool { return j.fabric.HostName(p) != "" })
	if !byGUID && len(unnamed) > 0 {
		return undecided(LayerPorts, "no port has the name %s, but it may be among %s, such as %v", what, text.Count(len(unnamed), "port that names no host", "ports that name no host"), unnamed[0].GUID).
			advise("give its port GUID or its IPoIB address, or a saved fabric with --since. rdma-ndd gives each port its host's name%s", j.nearest(e))
	}
	hint := "see that it is powered on and cabled: `ibstat` there must say Active" + j.nearest(e)
	if j.Since == nil {
		hint += ". With --since and a file of `ipoib-agent fabric --save`, reach names the switch port where it last was"
	}
	return failed(LayerPorts, subnet.Absent, "%s is not on the fabric", what).advise("%s", hint)
}

// formerPorts returns those that an end had in the saved fabric.
func (j *judge) formerPorts(e end) []*subnet.Port {
	switch {
	case j.Since == nil:
		return nil
	case e.guid == 0:
		return portsNamed(j.Since, e.hosts)
	}
	return slices.DeleteFunc(slices.Clone(j.Since.Ports), func(p *subnet.Port) bool { return p.GUID != e.guid && p.NodeGUID != e.guid })
}

func (j *judge) deviceOf(e end) *subnet.Device {
	if n := slices.IndexFunc(j.fabric.Devices, func(d subnet.Device) bool { return len(e.hosts) > 0 && strings.EqualFold(d.Node, e.hosts[0]) }); n >= 0 {
		return &j.fabric.Devices[n]
	}
	return j.fabric.Device(e.guid)
}

func (j *judge) gone(what string, before []*subnet.Port) Step {
	var places []string
	hint := "see that it is powered on, and look at its cable: `ibstat` there must say Active"
	for _, p := range before {
		if p.Peer == (subnet.End{}) {
			continue
		}
		places = append(places, place(j.Since, p.Peer))
		if j.fabric.KnowsPorts() && j.Since.Device(p.Peer.NodeGUID) != nil && j.fabric.Device(p.Peer.NodeGUID) == nil {
			hint = fmt.Sprintf("its switch %s is gone too: look at the switch's power and its uplinks", j.Since.Label(p.Peer.Node, p.Peer.NodeGUID))
		}
	}
	where := "there"
	if places != nil {
		where = "on " + text.List(places, 4)
	}
	return failed(LayerPorts, subnet.Absent, "%s is not on the fabric; at %s it was %s", what, j.Since.Taken.UTC().Format(time.DateTime+" MST"), where).advise("%s", hint)
}

// nearest returns words to add to a hint, if the name may be mistyped.
func (j *judge) nearest(e end) string {
	if e.guid != 0 || len(j.formerPorts(e)) > 0 {
		return ""
	}
	var names []string
	for _, p := range j.fabric.Ports {
		if name := subnet.HostOf(p.Node); name != "" {
			names = append(names, hostlist.Key(name))
		}
	}
	slices.Sort(names)
	near := text.Nearest(hostlist.Bare(e.hosts[0]), names)
	if n := slices.IndexFunc(names, func(name string) bool { return hostlist.Likeness(name) == hostlist.Likeness(e.hosts[0]) }); n >= 0 {
		near = names[n]
	}
	if near == "" {
		return ""
	}
	return ". If the name is mistyped, the nearest one is " + near
}

// bothPresent is the first layer, for the ports of a partition.
func (j *judge) bothPresent(p *partition) Step {
	from, to := p.pair()
	for _, e := range []struct {
		*standing
		report *End
	}{{from, &j.r.From}, {to, &j.r.To}} {
		e.report.GUID, e.report.Node, e.report.Port, e.report.Link = e.GUID.String(), e.Node, e.Number, e.Link.Name
	}
	j.noteOtherPorts(j.from)
	j.noteOtherPorts(j.to)
	return passed(LayerPorts, "%s and %s are on the fabric", j.label(&from.Port), j.label(&to.Port))
}

// noteOtherPorts tells of the ports that share the name of a host that was found.
func (j *judge) noteOtherPorts(e end) {
	if e.guid != 0 || len(e.hosts) == 0 {
		return
	}
	if n := slices.IndexFunc(e.ports, func(p *port) bool { return j.fabric.IsShared(p.Node) }); n >= 0 {
		j.notef("several adapters call themselves %q. If they are in several hosts, give a port GUID", e.ports[n].Node)
	}
	for _, old := range j.formerPorts(e) {
		if j.fabric.ShowsAllPorts() && j.fabric.Port(old.GUID) == nil && old.Peer != (subnet.End{}) {
			j.notef("%s is gone from %s", place(j.Since, old.End), place(j.Since, old.Peer))
		}
	}
}
