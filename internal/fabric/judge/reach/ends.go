package reach

import (
	"slices"
	"strings"

	"ipoib-agent/internal/base/finding"
	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/conf/expectfile"
	"ipoib-agent/internal/fabric/judge/expect"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

const checkSaysWhy = "`ipoib-agent check` says why"

// describeEnds records in the report the source port and the target port that were judged. It adds a note if a host was
// given by a name that may stand for several hosts, because several adapters have the same node description.
func (j *judge) describeEnds(ports *pair.Pair) {
	j.report.From.describe(ports.From.Port)
	j.report.To.describe(ports.To.Port)
	hasSharedName := func(port *pair.Port) bool { return j.Fabric.IsShared(port.Node) && !port.Mapped }
	for _, e := range j.Ends() {
		shared := slices.IndexFunc(e.Ports, hasSharedName)
		if shared >= 0 && e.Name.Host != "" && e.GUID == 0 {
			j.notef("several adapters call themselves %q. If they are in several hosts, give a port GUID",
				e.Ports[shared].Node)
		}
	}
}

// endNotFound returns the step for a run in which no partition could be examined, because a local port is down, the
// SA did not answer, or the source or the target was not found.
func (j *judge) endNotFound() Step {
	switch {
	case len(j.Down) > 0:
		return j.ownPortIsDown(j.Down[0])
	case j.Failure != nil:
		return j.unanswered(LayerPorts)
	case len(j.Source.Ports) == 0:
		return j.notFound(&j.Source)
	}
	return j.notFound(&j.Target)
}

func (j *judge) ownPortIsDown(port mcast.Port) Step {
	name := text.Clean(port.String())
	if port.State <= mcast.Down {
		return failed(LayerPorts, subnet.Absent, "this host's port %s is down", name).advise(checkSaysWhy)
	}
	return failed(LayerPorts, subnet.Absent,
		"this host's port %s has a link, but no subnet manager has made it Active", name).
		advise(finding.StartSM(port.GID.GUID()))
}

// notFound returns the step for a source or target that was not found. The step says that the host is absent only if
// the SA cannot be hiding it and it cannot be among the unnamed ports. Otherwise the step is undecided.
func (j *judge) notFound(e *pair.End) Step {
	what := e.Name.String()
	if e.Name.Host == "" && len(e.Hosts) > 0 {
		what = e.Host()
	} else if len(e.Hosts) == 0 && e.GUID != 0 {
		what = "port " + e.GUID.String()
	}
	before := j.FormerPorts(e)
	byGUID := e.GUID != 0 || len(before) > 0
	device := j.deviceOf(e)
	switch {
	case e.Name.IsThisHost():
		return undecided(LayerPorts, "the port that asks does not see the one by which the route leaves").
			advise("leave out --device and --port")
	case !byGUID && len(e.Hosts) == 0:
		return undecided(LayerPorts, "no host name is known for %s, and the SA knows no addresses", what).
			advise("give the peer's host name or port GUID")
	case device != nil:
		return undecided(LayerPorts, "%s is a %s, not a host", what, strings.ReplaceAll(string(device.Kind), "_", " "))
	case !byGUID && !j.Fabric.Shows(subnet.SomePorts):
		return undecided(LayerPorts, "the SA does not list its ports, so %s cannot be found by its name", what).
			advise("give a port GUID or an IPoIB address, or a saved fabric with --since. " +
				"Under NVIDIA's enhanced trust, names need sa.key_file")
	case !j.Fabric.From.IsFull(sa.DefaultPKey):
		return undecided(LayerPorts, "%s is hidden or absent: this host is a limited member of the default partition, "+
			"and sees only the ports that it can talk to", what).advise(j.askElsewhere() + j.nearest(e))
	case len(before) > 0:
		return j.gone(what, before)
	}
	if others := pair.PortsNamed(j.Fabric, e.Hosts); e.Name.Adapter != "" && len(others) > 0 {
		return j.noSuchAdapter(e.Name, others)
	}
	// A port with no node GUID was found only by a query for its port GUID, and not in the SA's tables. Its
	// description was never read, so it does not count as unnamed.
	unnamed := slices.DeleteFunc(j.Fabric.Unnamed(), func(port *subnet.Port) bool { return port.NodeGUID == 0 })
	if !byGUID && len(unnamed) > 0 {
		count := text.Count(len(unnamed), "port that names no host", "ports that name no host")
		return undecided(LayerPorts, "no port has the name %s, but it may be among %s, such as %v",
			what, count, unnamed[0].GUID).
			advise("give its port GUID or its IPoIB address, or a saved fabric with --since. " +
				"rdma-ndd or --node-name-map gives each port its host's name" + j.nearest(e))
	}
	hint := finding.PowerOrCable + j.nearest(e)
	if j.Since == nil {
		hint += ". With --since and a file of `ipoib-agent fabric --save`, reach names the switch port where it last was"
	}
	return failed(LayerPorts, subnet.Absent, "%s is not on the fabric", what).advise(hint)
}

// noSuchAdapter returns the step for a name HOST:ADAPTER whose host is on the fabric, but only with other adapters.
func (j *judge) noSuchAdapter(name pair.Name, others []*subnet.Port) Step {
	rails := make([]string, len(others))
	for i, port := range others {
		rails[i] = port.Rail()
	}
	has := hostlist.Describe(rails)
	host := subnet.HostOf(others[0].Node)
	selector := expectfile.Selector{Hosts: []string{host}, Adapter: name.Adapter, Number: name.Number}
	if doubt := expect.NewNames(j.Fabric).Resolve(selector)[0].Doubt; doubt != nil {
		return undecided(LayerPorts, "%v was not found, but %s; that host has %s", name, doubt.Message, has).
			advise(doubt.Hint)
	}
	return failed(LayerPorts, subnet.Absent, "%v is not on the fabric; that host has only %s", name, has).
		advise(finding.LookAtPort)
}

func (j *judge) deviceOf(e *pair.End) *subnet.Device {
	for i, device := range j.Fabric.Devices {
		if len(e.Hosts) > 0 && strings.EqualFold(device.Node, e.Hosts[0]) {
			return &j.Fabric.Devices[i]
		}
	}
	return j.Fabric.Device(e.GUID)
}

// gone returns the step for a source or target that has lost all the ports that it had in the saved snapshot.
func (j *judge) gone(what string, before []*subnet.Port) Step {
	var places []string
	hint := finding.PowerOrCable
	for _, old := range before {
		if old.Peer != (subnet.End{}) {
			places = append(places, place(j.Since, old.Peer))
		}
		if lost := j.lostSwitch(old); lost != "" {
			hint = lost
		}
	}
	where := "there"
	if places != nil {
		where = "on " + text.List(places, 4)
	}
	return failed(LayerPorts, subnet.Absent, "%s is not on the fabric; at %s it was %s",
		what, j.snapshotTime(), where).advise(hint)
}

// nearest returns a sentence for a hint that suggests the most similar host name on the fabric, in case the user
// mistyped the name. It returns "" if no name is similar, or if a GUID or the saved snapshot identifies the host.
func (j *judge) nearest(e *pair.End) string {
	if e.GUID != 0 || len(j.FormerPorts(e)) > 0 {
		return ""
	}
	var names []string
	for _, port := range j.Fabric.Ports {
		if name := subnet.HostOf(port.Node); name != "" {
			names = append(names, hostlist.Key(name))
		}
	}
	slices.Sort(names)
	near := text.Nearest(hostlist.Bare(e.Hosts[0]), names)
	likeness := hostlist.Likeness(e.Hosts[0])
	if n := slices.IndexFunc(names, func(name string) bool { return hostlist.Likeness(name) == likeness }); n >= 0 {
		near = names[n]
	}
	if near == "" {
		return ""
	}
	return ". If the name is mistyped, the nearest one is " + near
}
