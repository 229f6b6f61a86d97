package reach

import (
	"cmp"
	"fmt"

	"ipoib-agent/internal/base/hostlist"
	"ipoib-agent/internal/fabric/pair"
	"ipoib-agent/internal/fabric/subnet"
)

// nameOf returns the source or target as the user wrote it. After a GUID or an address it adds the host's name, if
// that is known.
func (j *judge) nameOf(e *pair.End) string {
	known := ""
	switch {
	case e.Name.Host != "" || e.Name.IsThisHost() || j.IP != nil && j.IP.ViaRouter():
	case len(e.Hosts) > 0:
		known = e.Host()
	case len(e.Ports) > 0:
		known = subnet.HostOf(e.Ports[0].Node)
	}
	if known == "" {
		return e.Name.String()
	}
	return fmt.Sprintf("%v (%s)", e.Name, known)
}

// hostOf returns the name of a port's host for use in a message. If no name is known, it returns the port's GUID.
func (j *judge) hostOf(port *pair.Port) string {
	e := j.EndOf(port)
	if e.Name.IsThisHost() || e.Name.Host != "" && j.IP == nil {
		return e.Name.String()
	}
	return cmp.Or(subnet.HostOf(port.Node), e.Host(), "port "+port.GUID.String())
}

// who names a port in a message by its host. If the source or target that it belongs to has several ports, it adds the
// adapter, as in "gpu01 mlx5_0".
func (j *judge) who(port *pair.Port) string {
	e := j.EndOf(port)
	switch {
	case len(e.Ports) == 1:
		return j.hostOf(port)
	case e.Name.IsThisHost():
		return "this host's " + port.Rail()
	}
	return cmp.Or(e.Host(), j.hostOf(port)) + " " + port.Rail()
}

// place names one end of a cable for a message, as in "leaf3 port 7".
func place(m *subnet.Model, e subnet.End) string {
	return fmt.Sprintf("%s port %d", m.Label(e.Node, e.NodeGUID), e.Number)
}

// label returns a name for an adapter's port, for use in a message. It uses the node description if there is one, or
// else the local device and port number if this is the asking port, or else the GUID.
func (j *judge) label(port *subnet.Port) string {
	own := j.Fabric.From
	switch {
	case port.Node != "":
		return place(j.Fabric, port.End)
	case port.GUID == own.GUID:
		return own.PortID().String()
	}
	return "port " + port.GUID.String()
}

// askElsewhere returns a hint to run the same reach command on a full member of the default partition, to which the SA
// shows every port.
func (j *judge) askElsewhere() string {
	example := "the subnet manager's host"
	if sm := j.Manager(); sm != nil {
		example = cmp.Or(subnet.HostOf(sm.Node), example)
	}
	command := fmt.Sprintf("ipoib-agent reach %s %s", j.argument(&j.Source), j.argument(&j.Target))
	if j.PKey != 0 {
		command += " --pkey " + j.PKey.String()
	}
	if j.RDMA {
		command += " --rdma"
	}
	return fmt.Sprintf("ask on a full member of the default partition, such as %s: `%s`", example, command)
}

// argument returns how to write the source or target in a reach command that is to be run on another host. It prefers
// a GUID or a host name to an address, since the other host may not be able to resolve the address to a name.
func (j *judge) argument(e *pair.End) string {
	switch {
	case e.Name.IsThisHost():
		return j.Fabric.From.GUID.String()
	case e.GUID != 0:
		return e.GUID.String()
	case e.Name.Host == "" && hostlist.IsName(e.Host()):
		return e.Host()
	}
	return e.Name.String()
}
