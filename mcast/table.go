package mcast

import "ipoib-agent/internal/base/finding"

// Every reason and every warning has one row in the tables of this file. A new reason also needs a case in judge that
// chooses it, and a case in explain that gives its message.

// Traits are the properties of a Reason: what can make it go away, and what it implies about the port's membership of
// the group.
type Traits struct {
	// InPort is true if the reason may go away when the port's attributes change, for which the kernel sends no event.
	InPort bool
	// InTable is true if the reason may go away when the port's P_Key table changes, for which the kernel sends no
	// event.
	InTable bool
	// Stuck is true if the reason will not go away merely because the daemon asks the SA again.
	Stuck bool

	unknown bool // the reason leaves open whether the port is in the group
	out     bool // the port is not in the group, whatever the SA last said
}

var reasons = map[Reason]Traits{
	NotInfiniBand:     {unknown: true},
	ManagementOnly:    {unknown: true},
	NoInterface:       {unknown: true},
	InterfaceDown:     {unknown: true},
	Unreadable:        {unknown: true, Stuck: true},
	NoGUID:            {out: true, InPort: true},
	LinkDown:          {out: true, InPort: true},
	NoSM:              {out: true, InPort: true},
	PKeyMissing:       {out: true, InTable: true},
	NoUmad:            {unknown: true, Stuck: true},
	SATimeout:         {unknown: true},
	SAError:           {unknown: true},
	Pending:           {unknown: true},
	GroupAbsent:       {Stuck: true},
	PortBelowMinimum:  {Stuck: true, InPort: true},
	PortTooSlow:       {Stuck: true, InPort: true},
	GroupBelowMinimum: {Stuck: true},
	MTUTooSmall:       {Stuck: true},
	SARejected:        {Stuck: true},
	Bypassed:          {},
	OK:                {},
	NoDevice:          {unknown: true, Stuck: true},
	TooManyGroups:     {unknown: true, Stuck: true},
}

// Traits returns the properties of r, or the zero Traits for a reason that this release does not know.
func (r Reason) Traits() Traits { return reasons[r] }

type warningRow struct {
	code WarningCode
	// rule looks for the warning. It is nil if one group's Facts are not enough to find the warning, and another
	// package does so.
	rule        func(*situation) finding.Finding
	needsPast   bool // the warning can depend on earlier events, which only a running daemon has seen
	pingMayFail bool
}

var warnings = []warningRow{
	{code: NoCarrier, rule: (*situation).noCarrier, pingMayFail: true},
	{code: DownWithAddress, pingMayFail: true},
	{code: SendQueueStuck, pingMayFail: true},
	{code: ParentDown, pingMayFail: true},
	{code: AddressLost, needsPast: true, pingMayFail: true},
	{code: NoAddress, pingMayFail: true},
	{code: NoIPoIB, pingMayFail: true},
	{code: SharedSubnet, pingMayFail: true},
	{code: NeighbourTableFull, needsPast: true, pingMayFail: true},
	{code: BondDegraded},

	{code: PKeyLimited, rule: (*situation).onlyLimited, pingMayFail: true},
	{code: LinkDegraded, rule: (*situation).linkDegraded, needsPast: true},
	{code: Flapping, needsPast: true},
	{code: PCIeDegraded},
	{code: UnusedPort},
	{code: UnknownRate, rule: (*situation).unknownRate},

	{code: SlowGroup, rule: (*situation).joinedSlowGroup},
	{code: RateChosenBySA, rule: (*situation).rateLeftToSA},
	{code: GroupRecreated, rule: (*situation).groupRecreated, needsPast: true},
	{code: GroupChanged, rule: (*situation).groupChanged, needsPast: true},
	{code: GroupDiffers, rule: (*situation).groupDiffers},

	{code: InvalidMinGroupRate, rule: (*situation).invalidMinimum},
	{code: UnmatchedGroup},
	{code: UnmatchedDevice},
	{code: EnforceContested, needsPast: true},
	{code: EnforceFailed, needsPast: true},
}
