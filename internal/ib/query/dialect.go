package query

import (
	"strings"

	"ipoib-agent/mcast"
	"ipoib-agent/sa"
)

// other returns GetTable if m is Get, and otherwise Get. Either method can ask for one MCMemberRecord.
func other(m sa.Method) sa.Method {
	if m == sa.MethodGet {
		return sa.MethodGetTable
	}
	return sa.MethodGet
}

// A Dialect is what a port has learned about which kinds of SA request get an answer. That depends on the driver and
// the SM, as listed below. It is a plain value, and does no I/O.
//
//   - mlx4 with SR-IOV drops a Get of an MCMemberRecord, and logs it, but passes a GetTable.
//   - NVIDIA's SM under enhanced trust drops GetTable and PortInfoRecord, but passes that Get.
//   - opafm trusts every request, so a group has one record for each member.
type Dialect struct {
	usual  sa.Method // the method that is tried first
	proven bool      // usual is the method that the SA last answered, so retries do not try the other one

	otherWins int // in how many rounds of requests in a row the SA answered only the method that is not usual
	silences  int // in how many rounds of requests in a row the SA answered neither Get nor GetTable

	trusting         bool // the SA treats every request as if it had the SA's key
	portInfoSilences int  // how many requests in a row for a PortInfoRecord had no answer
}

// DialectOf returns a first guess at the method that works from a port; the SA's answers correct it later. An mlx4
// port starts with GetTable, because with SR-IOV the hypervisor's driver drops each Get of an MCMemberRecord and logs
// that.
func DialectOf(port mcast.PortID) Dialect {
	if strings.HasPrefix(port.Device, "mlx4") {
		return Dialect{usual: sa.MethodGetTable}
	}
	return Dialect{usual: sa.MethodGet}
}

// InDoubt returns a Dialect that has forgotten all that was learned about the SA. It keeps only which of Get and
// GetTable to try first.
func (d Dialect) InDoubt() Dialect { return Dialect{usual: d.usual} }

// tries returns the method, Get or GetTable, for each attempt at the first query of a round of requests. Silence may
// mean that there is no SA, or that the method is dropped. So the two methods take turns until the SA has answered
// d.usual. If probe is true, there is only one attempt, and the turns are taken from one round to the next.
func (d Dialect) tries(retries int, probe bool) []sa.Method {
	if probe {
		otherEvery := 2
		if d.proven {
			// Although the SA used to answer d.usual, the other of Get and GetTable is tried in every 16th unanswered
			// round, since another kind of SM may have taken over.
			otherEvery = 16
		}
		if d.silences%otherEvery == 0 {
			return []sa.Method{other(d.usual)}
		}
		return []sa.Method{d.usual}
	}
	if !d.proven {
		retries = max(retries, 1) // at least two attempts, so that both Get and GetTable are tried
	}
	tries := []sa.Method{d.usual}
	for n := 1; n <= retries; n++ {
		if !d.proven && n%2 == 1 {
			tries = append(tries, other(d.usual))
		} else {
			tries = append(tries, d.usual)
		}
	}
	return tries
}

// answered returns d updated for the fact that the SA answered method m in the first query of a round of requests. The
// method that is tried first changes only after the other one was answered in two rounds in a row, since one lost
// packet must not change it.
func (d Dialect) answered(m sa.Method) Dialect {
	d.silences = 0
	d.proven = m == d.usual
	if d.proven {
		d.otherWins = 0
		return d
	}
	d.otherWins++
	if d.otherWins == 2 {
		d.usual = m
		d.proven = true
		d.otherWins = 0
	}
	return d
}

// givesPortMTU reports whether the SA may answer a request for a PortInfoRecord, which has the port's MTU. It is false
// once three such requests in a row have gone unanswered.
func (d Dialect) givesPortMTU() bool { return d.portInfoSilences < 3 }
