package mcast

import "slices"

// Every reason and every warning has one row here. A new reason also needs its
// rule in judge, and its words in explain.

// Traits say what follows from a Reason.
type Traits struct {
	InPort  bool // it may end by a change of the port, for which the kernel sends no event
	InTable bool // the same, for the port's P_Key table
	Stuck   bool // the daemon cannot end it by asking again

	unknown bool // it leaves open whether the port is in the group
	out     bool // the port is out, whatever the SA last said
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
}

// Traits returns the zero Traits for a reason that this release does not know.
func (r Reason) Traits() Traits { return reasons[r] }

type warningRow struct {
	code      WarningCode
	rule      func(*situation) (message, hint string) // nil if it takes more than one group's facts
	needsPast bool
}

// Add new rows at the end: the place of a row is its bit in a WarningSet.
var warnings = []warningRow{
	{code: SlowGroup, rule: (*situation).joinedSlowGroup},
	{code: RateChosenBySA, rule: (*situation).rateLeftToSA},
	{code: PKeyLimited, rule: (*situation).onlyLimited},
	{code: UnknownRate, rule: (*situation).unknownRate},
	{code: NoCarrier, rule: (*situation).noCarrier},
	{code: InvalidMinGroupRate, rule: (*situation).invalidMinimum},
	{code: NoIPoIB},
	{code: PCIeDegraded},
	{code: EnforceContested, needsPast: true},
	{code: EnforceFailed, needsPast: true},
	{code: GroupRecreated, rule: (*situation).groupRecreated, needsPast: true},
	{code: GroupChanged, rule: (*situation).groupChanged, needsPast: true},
	{code: GroupDiffers, rule: (*situation).groupDiffers},
	{code: LinkDegraded, rule: (*situation).linkDegraded, needsPast: true},
	{code: SharedSubnet},
	{code: UnmatchedGroup},
	{code: UnmatchedDevice},
	{code: NoAddress},
	{code: BondDegraded},
	{code: UnusedPort},
	{code: Flapping, needsPast: true},
	{code: NeighbourTableFull, needsPast: true},
}

// WarningCodes returns the code of every warning.
func WarningCodes() (codes []WarningCode) {
	for _, row := range warnings {
		codes = append(codes, row.code)
	}
	return codes
}

// NeedsPast reports whether a running daemon can find the warning where one pass cannot.
func (c WarningCode) NeedsPast() bool { return c.row() >= 0 && warnings[c.row()].needsPast }

// In reports whether any of the warnings has the code.
func (c WarningCode) In(all []Warning) bool {
	return slices.ContainsFunc(all, func(w Warning) bool { return w.Code == c })
}

func (c WarningCode) row() int {
	return slices.IndexFunc(warnings, func(row warningRow) bool { return row.code == c })
}
