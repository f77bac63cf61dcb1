package main

// #include "bridge.h"
import "C"

import (
	"errors"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
)

// failed notes why the link has ended. The end of a process of another job is
// news only if the two are still connected, which C finds out.
func (p *peer) failed(cause error) {
	if p.cause.Load() == nil {
		p.cause.CompareAndSwap(nil, &cause)
	}
	if p.link.SameJob() {
		_ = p.tell()
	}
}

// tell gives the user the cause, once, and returns it. It is nil if the fault
// was not the link's.
func (p *peer) tell() error {
	cause := p.cause.Load()
	if cause == nil {
		return nil
	}
	p.told.Do(func() { component.SayOf(p.link.Peer(), (*cause).Error()) })
	return *cause
}

// xs_go_tell_failure gives the user the cause, and says of what kind it is.
//
//export xs_go_tell_failure
func xs_go_tell_failure(handle C.uintptr_t) C.xs_failure {
	cause := lookUp(handle).tell()
	switch {
	case errors.Is(cause, link.ErrNotShared):
		return C.XS_NOT_SHARED
	case errors.Is(cause, link.ErrTimeout), errors.Is(cause, grant.ErrGuestGone):
		return C.XS_GUEST_SILENT
	}
	return C.XS_PEER_LOST
}
