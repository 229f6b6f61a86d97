package finding

import (
	"fmt"
	"regexp"
	"strings"

	"ipoib-agent/sa"
)

// These are the hints that tell the user how to mend a problem. They are defined once, so that all commands give the
// same advice in the same words.
const (
	// Replug is for a link that is down, degraded or flapping.
	Replug = "plug the cable in again, or replace it"
	// CheckCable is for a link that is down or slow, where the fault may be at either end.
	CheckCable = "check the cable and the switch port"
	// CheckThere is the hint for a host's port that could join its broadcast group, but has not. It sends the user to
	// that host.
	CheckThere = "the interface may be down or missing: run `ipoib-agent check` there"
	// PowerOrCable is for a host that is not on the fabric.
	PowerOrCable = "the host is off, or its link is down: look at its power and its cable"
	// LookAtPort is the hint for a host's port that is missing from the fabric, while another port of that host is
	// there.
	LookAtPort = Replug + ". If `ibstat` on the host does not list the adapter, read `dmesg` there"
	// MoveToSlot0 is the hint for a port whose P_Key table has at index 0 a P_Key other than the one that RDMA should
	// use.
	MoveToSlot0 = "tell the RDMA library which P_Key to use, or give the partition `slot0 = true` in the expect file. " +
		"`ipoib-agent plan --expect` then prints the edit, and says whose ib0 it moves"
	// SayWhoMayTalk is the hint for hosts that partitions keep apart, perhaps on purpose. It stands in place of a
	// suggested change to partitions.conf, which could connect two tenants.
	SayWhoMayTalk = "if they are meant to talk, say so in the expect file: `ipoib-agent plan --expect` then prints " +
		"an edit that keeps the tenants apart"
	// EndTheLeak is the hint for hosts of different tenants that can reach each other, although they should be
	// isolated.
	EndTheLeak = "that is a leak, so do not use it. `ipoib-agent fabric`, with the expect file, " +
		"names the change that ends it"
	// ChoosePKey is the hint for a port whose P_Key table has in slot 0 the P_Key that the expect file wants there,
	// although the RDMA traffic in question needs another P_Key.
	ChoosePKey = "the expect file wants that P_Key in slot 0, so tell the RDMA library which other one to use"
	// AskWithRDMA is the hint for hosts that can reach each other by RDMA, but not by IPoIB, because the broadcast
	// group is missing or has not been joined.
	AskWithRDMA = "RDMA needs no group, so if these hosts use no IPoIB there, ask with --rdma"
	// ShareLIDs is the hint for a fabric on which IPv6's solicited-node groups use up the multicast LIDs.
	ShareLIDs = "set `consolidate_ipv6_snm_req TRUE` in opensm.conf, or in another subnet manager's settings, " +
		"and restart it, so that they share LIDs; or turn IPv6 off on the IPoIB interfaces"
)

// Raise returns the hint for an interface or a bond that is administratively down: the command that sets it up.
func Raise(link string) string { return fmt.Sprintf("run `ip link set %s up`", ShellWord(link)) }

// Bounce returns the hint to take an interface down and up again, so that its driver starts afresh.
func Bounce(link string) string {
	return fmt.Sprintf("take the interface down and up with `ip link set %s down; ip link set %[1]s up`", ShellWord(link))
}

// StartSM is for a port whose link is up, but which no subnet manager has made Active.
func StartSM(port sa.GUID) string {
	return fmt.Sprintf("start the fabric's subnet manager (such as opensm, or the one in a switch); "+
		"if one runs, look in its log for GUID %s. One OpenSM serves only one port: "+
		"if this port is on a subnet of its own, start another with `opensm -g %[1]s`", port)
}

// NoPath is for a port to which the SA gives no path, though its partition allows one.
func NoPath(port sa.GUID) string {
	return fmt.Sprintf("the fault is at neither host. The subnet manager's log names it: look for ERR 1F and %v. "+
		"It may be a missing route or a QoS policy", port)
}

// ShellWord quotes a name for the shell if it needs quoting, so that an untrusted name is safe in a command that a hint
// tells the user to run.
func ShellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

var plainWord = regexp.MustCompile(`^[\w.+@%=:,/-]+$`)

const otherManagers = ". With UFM or a manager in a switch, make the change there"

// Edit returns a hint made of change, which describes a change to a partition in words, and the `ipoib-agent plan`
// command, with the given flags, that prints the edit. The hint offers no line to paste into partitions.conf: the
// present rules are not known here, and a rule written without them can throw other hosts out of the partition.
func Edit(change string, pkey sa.PKey, flags string) string {
	return fmt.Sprintf("%s. On the OpenSM host, "+
		"`ipoib-agent plan --partitions /etc/opensm/partitions.conf --pkey %s %s --diff` prints the edit%s",
		change, pkey, flags, otherManagers)
}

// Reconcile returns the hint for a partition that differs from an expect file. The hint suggests no particular change,
// but tells the user to run `ipoib-agent plan --expect`: only that command considers the whole expect file, and so can
// make sure that the edit does not connect two tenants.
func Reconcile(expectFile string) string {
	return fmt.Sprintf("if the file is right, then on the OpenSM host `ipoib-agent fabric --save fabric.json; "+
		"ipoib-agent plan --topology fabric.json --partitions /etc/opensm/partitions.conf --expect %s --diff` "+
		"prints the edit%s", ShellWord(expectFile), otherManagers)
}

// Hints shortens the hints of one report. Several hints may have the same remark on subnet managers other than
// OpenSM, and only the first keeps it. The zero Hints is ready for use.
type Hints struct{ said bool }

// Next returns hint as it is to be printed. The remark on subnet managers other than OpenSM is kept the first time that
// Next sees it, and is removed from then on.
func (h *Hints) Next(hint string) string {
	first := ""
	if at := strings.Index(hint, otherManagers); at >= 0 && !h.said {
		end := at + len(otherManagers)
		first = hint[:end]
		hint = hint[end:]
		h.said = true
	}
	return first + strings.ReplaceAll(hint, otherManagers, "")
}
