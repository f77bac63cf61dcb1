//go:build faults

package main

import (
	"maps"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/test/faults"
	"github.com/xensock/xensock/test/internal/sever"
)

// strike does not return from the ordered step before the fault has happened.
func (p *peer) strike(step faults.Step) {
	if !p.Victim || step != p.At && p.Fault != faults.Stutter {
		return
	}
	p.striking.Lock()
	defer p.striking.Unlock()
	p.suffer(p.Fault)
}

// awaitFault keeps the conversation from closing while a step in the background waits for its fault.
func (p *peer) awaitFault() error {
	p.striking.Lock()
	defer p.striking.Unlock()
	return nil
}

// suffer requires that striking is held.
func (p *peer) suffer(fault faults.Fault) {
	p.report(faults.Report{Event: faults.Struck})
	switch fault {
	case faults.Kill:
		raise(unix.SIGKILL)
	case faults.Stall:
		<-p.proceed
		raise(unix.SIGKILL)
	case faults.Stop, faults.Stutter:
		raise(unix.SIGSTOP)
	case faults.Reset, faults.FIN, faults.Silence, faults.LinkReset, faults.LinkFIN, faults.LinkSilence:
		<-p.proceed
	}
}

// raise aims at the calling thread, which might otherwise run on for a while.
func raise(signal unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(unix.Tgkill(unix.Getpid(), unix.Gettid(), signal))
}

// cut returns the number of sockets that it has cut. A link moves its socket to
// another descriptor when it adopts it, so one pass may miss that socket.
func (p *peer) cut(how faults.Fault) (n int) {
	cutListed := cutListed
	if _, ok := how.OfLink(); ok && !p.Ranks() {
		cutListed = p.cutLinks
	}
	for {
		before := descriptors()
		n = max(n, cutListed(how))
		if maps.Equal(before, descriptors()) {
			return n
		}
	}
}

func cutListed(how faults.Fault) (n int) {
	for _, s := range tcpSockets() {
		var err error
		switch {
		case how == faults.Silence:
			err = sever.Socket(s.fd).Silence()
		case s.listens:
			continue
		case how == faults.LinkSilence:
			err = sever.Socket(s.fd).Silence()
		case how == faults.FIN:
			err = sever.Socket(s.fd).FIN()
		default:
			err = sever.Socket(s.fd).Reset()
		}
		if err == nil && !s.listens {
			n++
		}
	}
	return n
}
