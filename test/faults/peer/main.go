//go:build faults

// Command peer is one end of the conversation in package faults' tests.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/test/faults"
)

// A peer is this process.
type peer struct {
	faults.Order
	tracer
	sent, received atomic.Int64
	sawEnd         bool // of the other's stream, where it was due

	socketLink socketLink
	redial     redial

	proceed chan string
	broken  chan struct{}
	audit   chan struct{}

	reporting sync.Mutex
	striking  sync.Mutex // keeps two stops from becoming one
}

func main() {
	p := &peer{proceed: make(chan string, 1), broken: make(chan struct{}), audit: make(chan struct{})}
	must(json.Unmarshal([]byte(os.Args[1]), &p.Order))
	p.init(p.Joins(), p.strike)
	trace.Observer = p.observe
	if p.Joins() {
		trace.Observer = p.observeSocket
	} else if p.Ranks() {
		trace.Observer = p.observeRank
	}
	if p.Apart {
		p.plugIn()
	}
	time.Sleep(time.Nanosecond) // Go's poller opens its descriptors on first use
	before := descriptors()
	go p.obey()

	var e end
	if p.Ranks() {
		e = p.newRank()
	} else {
		e = p.newSocket()
	}
	p.meet("")
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		r := faults.Report{Event: faults.Ended, Outcome: faults.Whole}
		if err := p.converse(e); err != nil {
			r.Outcome, r.Error = e.classify(err), err.Error()
		}
		p.spareRedial()
		r.Steps = p.taken()
		if s, ok := e.(*socket); ok {
			s.describe(&r)
		}
		p.report(r)
		e.abandon()
	}()

	// Closing a back end frees all its pages, so the link's are counted first.
	<-p.audit
	// Two sockets' processes keep their link while both live, so there the dialer goes first.
	if !p.Joins() || !p.Dials || p.Fault == faults.Kill {
		settle(func() error { return p.checkLinkIsGone(e.ownPages()) })
	}
	e.leave()
	<-ended
	settle(func() error { return checkDescriptors(before) })
	p.report(faults.Report{Event: faults.Clean})
	select {} // until the test has looked at the region, and hangs up
}

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (p *peer) report(r faults.Report) {
	p.reporting.Lock()
	defer p.reporting.Unlock()
	r.Time, r.Sent, r.Received = time.Now(), p.sent.Load(), p.received.Load()
	must(json.NewEncoder(os.Stdout).Encode(r))
}

// meet waits until the other process has got as far, and swaps addresses with it.
func (p *peer) meet(address string) string {
	p.report(faults.Report{Event: faults.Waiting, Address: address})
	return <-p.proceed
}

func (p *peer) obey() {
	for cues := json.NewDecoder(os.Stdin); ; {
		var cue faults.Cue
		switch err := cues.Decode(&cue); {
		case err != nil:
			os.Exit(0)
		case cue.Proceed:
			p.proceed <- cue.Address
		case cue.Cut != "":
			p.watchRedial()
			p.report(faults.Report{Event: faults.Severed, Sockets: p.cut(cue.Cut)})
		case cue.Broken:
			close(p.broken)
		case cue.Audit:
			close(p.audit)
		}
	}
}

func (p *peer) isBroken() bool {
	select {
	case <-p.broken:
		return true
	default:
		return false
	}
}
