package main

// #include "bridge.h"
import "C"

import (
	"crypto/sha256"

	"github.com/xensock/xensock/modex"
)

// hostOf names a process's host. [modex.Record.Neighbour] is not transitive, so it cannot divide a job
// into hosts. This takes just one of the things that it compares.
func hostOf(record modex.Record) C.xs_host {
	id := record.Kernel
	switch {
	case record.Region != modex.ID{}:
		id = record.Region
	case record.HostID != "":
		sum := sha256.Sum256([]byte(record.HostID))
		copy(id[:], sum[:])
	}
	var host C.xs_host
	for i, b := range id {
		host.bytes[i] = C.uint8_t(b)
	}
	return host
}
