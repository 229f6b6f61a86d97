package query

import "ipoib-agent/sa"

// An Endpoint is a port, with its first LID if that is known.
type Endpoint struct {
	GUID sa.GUID
	LID  uint16
}
