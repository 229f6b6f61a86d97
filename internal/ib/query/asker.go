// Package query sends queries to a subnet administrator (SA). Some SAs and some drivers drop certain kinds of request,
// so it finds out which kinds are answered, and uses those.
package query

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// Address returns the LID, SL, QP and P_Key index with which a port sends its SA requests. The index is that of the
// default P_Key in pkeys, the port's P_Key table: the full one if it is there, or else the limited one, or else slot 0.
func Address(port *mcast.Port, pkeys []sa.PKey) sa.Address {
	slot := slices.Index(pkeys, sa.DefaultPKey)
	if slot < 0 {
		slot = max(slices.Index(pkeys, sa.DefaultPKey.Base()), 0)
	}
	return sa.Address{
		LID: port.SMLID, SL: port.SMSL, QP: sa.DefaultQP, QKey: sa.DefaultQKey,
		PKeyIndex: uint16(slot), Prefix: port.GID.Prefix(),
	}
}

// Unanswered reports whether err means that a request got no answer from the SA: it timed out, or the transport failed.
func Unanswered(err error) bool {
	return errors.Is(err, sa.ErrTimeout) || errors.Is(err, sa.ErrTransport)
}

// An Asker queries the SA about multicast groups from one port. It uses Get or GetTable, whichever the SA is known to
// answer (see Dialect). After FirstMembership has returned, it is safe for concurrent use.
type Asker struct {
	Client *sa.Client

	dialect Dialect
	// method is Get or GetTable, whichever the SA answered in FirstMembership.
	method   sa.Method
	trusting atomic.Bool

	mtuAsked atomic.Bool
	mtuHeard chan struct{} // is closed when mtu and mtuErr have been set
	mtu      sa.MTU
	mtuErr   error
}

// NewAsker returns an Asker for one round of requests from a port. d is what earlier rounds have learned about the SA.
func NewAsker(client *sa.Client, port *mcast.Port, d Dialect) *Asker {
	a := &Asker{Client: client, dialect: d, mtuHeard: make(chan struct{})}
	a.trusting.Store(d.trusting || port.OmniPath)
	return a
}

// FirstMembership queries a port's record in a group, as Membership does, and also finds out whether the SA answers Get
// or GetTable. The Asker's later queries use that method. If probe is true, it sends one request and no retries, which
// is for testing whether a silent SA is back.
func (a *Asker) FirstMembership(
	ctx context.Context, call sa.Call, group, port sa.GID, probe bool,
) (record sa.Member, err error) {
	tries := a.dialect.tries(call.Retries, probe)
	call.Retries = 0
	for _, method := range tries {
		a.method = method
		record, err = a.Membership(ctx, call, group, port)
		if ctx.Err() != nil || errors.Is(err, sa.ErrTransport) {
			return record, err
		}
		if !errors.Is(err, sa.ErrTimeout) {
			a.dialect = a.dialect.answered(a.method)
			return record, err
		}
	}
	a.dialect.silences++
	return record, err
}

// Membership returns a port's MCMemberRecord in a multicast group. If the SA has none, the error is sa.StatusNoRecords.
func (a *Asker) Membership(ctx context.Context, call sa.Call, group, port sa.GID) (sa.Member, error) {
	return a.find(ctx, call, a.method, sa.Member{MGID: group, PortGID: port}, sa.MaskMGID|sa.MaskPortGID)
}

// Group returns an MCMemberRecord with the values of a multicast group, whether or not this port has joined it. If the
// SA shows no such group, the error is sa.StatusNoRecords.
func (a *Asker) Group(ctx context.Context, call sa.Call, mgid sa.GID) (sa.Member, error) {
	wanted := sa.Member{MGID: mgid}
	if !a.trusting.Load() {
		group, err := a.find(ctx, call, a.method, wanted, sa.MaskMGID)
		tooMany := errors.Is(err, sa.StatusTooMany)
		// An SA returns a record for each member of a group only if it trusts the request, as it does one with the SA's
		// key. This request has no key. So too many records, or a record with a port's GID, shows that this SA trusts
		// every request.
		if tooMany || group.PortGID != (sa.GID{}) {
			a.trusting.Store(true)
		}
		if !tooMany {
			return group, err
		}
	}
	group, err := a.find(ctx, call, sa.MethodGetTable, wanted, sa.MaskMGID)
	if errors.Is(err, sa.StatusNoRecords) {
		// An SA that trusts every request returns one record per member, and so none for a group without members.
		// Such a group shows only in the list of all groups.
		return a.find(ctx, call, sa.MethodGetTable, wanted, 0)
	}
	return group, err
}

// find queries the SA with the given method, Get or GetTable, and returns the record that has the MGID of wanted. If
// there is none, the error is sa.StatusNoRecords.
func (a *Asker) find(
	ctx context.Context, call sa.Call, method sa.Method, wanted sa.Member, mask sa.Mask,
) (sa.Member, error) {
	if method == sa.MethodGet {
		return a.Client.Get(ctx, call, wanted, mask)
	}
	records, err := a.Client.Members(ctx, call, wanted, mask)
	if n := slices.IndexFunc(records, func(r sa.Member) bool { return r.MGID == wanted.MGID }); n >= 0 {
		return records[n], nil
	}
	if err == nil {
		err = sa.StatusNoRecords
	}
	return sa.Member{}, err
}

// PortMTU asks the SA for a port's MTU, and returns 0 if the SA does not tell it. The MTU is needed only to explain a
// refused join, so each Asker makes just one short attempt, whose result later calls share. The SA is not asked after
// three unanswered attempts in a row, nor if it trusts every request, since such an SA (opafm) always says 2048 bytes.
func (a *Asker) PortMTU(ctx context.Context, call sa.Call, port *mcast.Port) sa.MTU {
	if a.trusting.Load() || !a.dialect.givesPortMTU() {
		return 0
	}
	if !a.mtuAsked.Swap(true) {
		call.Timeout /= 2
		call.Retries = 0
		a.mtu, a.mtuErr = a.Client.PortMTU(ctx, call, port.LID)
		close(a.mtuHeard)
	}
	<-a.mtuHeard
	return a.mtu
}

// Learned returns what is now known about the requests that the SA answers, to be given to the next NewAsker. Call it
// only when all requests of this Asker have ended.
func (a *Asker) Learned() Dialect {
	d := a.dialect
	d.trusting = a.trusting.Load()
	if errors.Is(a.mtuErr, sa.ErrTimeout) {
		d.portInfoSilences++
	} else if a.mtu != 0 {
		d.portInfoSilences = 0
	}
	return d
}
