package main

// #include "bridge.h"
import "C"

import (
	"errors"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/forkmark"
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

// xs_go_survive reports whether the job goes on without a peer that it needs.
//
//export xs_go_survive
func xs_go_survive(handle C.uintptr_t, faultTolerant C.bool) C.bool {
	cause := lookUp(handle).tell()
	survive := bool(faultTolerant) && !errors.Is(cause, link.ErrNotShared)
	if errors.Is(cause, link.ErrTimeout) || errors.Is(cause, grant.ErrGuestGone) {
		ranks := "the ranks end now"
		if survive {
			ranks = "the other ranks go on"
		}
		// Open MPI has no timeout of its own for this, and no call that forces an exit.
		component.Say(ranks + ", but mpirun waits for that guest until TCP gives up, by default 15 minutes (interrupt it, or set net.ipv4.tcp_retries2=4 where it runs)")
	}
	return C.bool(survive)
}

//export xs_go_fork_mark
func xs_go_fork_mark() C.int { return C.int(forkmark.Signal) }
