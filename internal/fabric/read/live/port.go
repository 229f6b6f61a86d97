package live

import (
	"context"

	"ipoib-agent/internal/fabric/subnet"
	"ipoib-agent/internal/ib/query"
	"ipoib-agent/internal/ib/record"
	"ipoib-agent/sa"
)

// The functions in this file ask the SA about the one port at a given LID. Each costs one request for a small table.

// ReadPKeys returns a port's P_Key table. It needs the SA's key.
func ReadPKeys(ctx context.Context, c *query.Conn, lid uint16) ([]sa.PKey, error) {
	blocks, err := query.Read(ctx, c, record.PKeys.At(lid))
	var table []sa.PKey
	for _, block := range blocks {
		table = append(table, block.Keys[:]...)
	}
	return trimmed(table), err
}

// ReadGUIDs returns a port's own GUID and its aliases.
func ReadGUIDs(ctx context.Context, c *query.Conn, lid uint16) ([]sa.GUID, error) {
	blocks, err := query.Read(ctx, c, record.GUIDs.At(lid))
	var guids []sa.GUID
	for _, block := range blocks {
		for _, guid := range block.GUIDs {
			if guid != 0 {
				guids = append(guids, guid)
			}
		}
	}
	return guids, err
}

// ReadExits returns the port by which each switch forwards packets for a LID. The SA gives no such entries to a
// limited member of the default partition.
func ReadExits(ctx context.Context, c *query.Conn, lid uint16) (subnet.Exits, error) {
	blocks, err := query.Read(ctx, c, record.Routes(lid))
	exits := subnet.Exits{}
	for _, block := range blocks {
		if number, routed := block.Exit(lid); routed {
			exits[block.LID] = int(number)
		}
	}
	return exits, err
}
