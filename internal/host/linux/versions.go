package linux

import (
	"maps"
	"path/filepath"
)

// Versions returns what a bug report needs to know of the kernel and of each
// watched adapter. It leaves out what cannot be read.
func (h *Host) Versions(watches func(device string) bool) map[string]string {
	versions := map[string]string{"kernel": h.kernelRelease()}
	devices, _ := h.kernel.ReadDir(h.class("infiniband"))
	for _, device := range devices {
		if !watches(device) {
			continue
		}
		for _, file := range []string{"fw_ver", "hca_type", "board_id", "node_guid"} {
			versions[device+"/"+file], _ = read(h, h.class("infiniband", device, file), parseText)
		}
	}
	// This file exists only with a vendor's driver, not with the kernel's own.
	versions["ib_ipoib"], _ = read(h, filepath.Join(h.root, "sys/module/ib_ipoib/version"), parseText)
	maps.DeleteFunc(versions, func(_, version string) bool { return version == "" })
	return versions
}

func (h *Host) kernelRelease() string {
	release, _ := read(h, filepath.Join(h.root, "proc/sys/kernel/osrelease"), parseText)
	return release
}
