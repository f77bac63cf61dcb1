// Package faults tests links against a fault at every step of their lives.
//
// Two processes of the program in peer hold a conversation that goes through each
// [Stage]. A rehearsal with no fault lists their steps: before and after every
// message that package trace shows, and a few within the transfer. The
// conversation is then held again for each step of each end, and each [Fault].
//
// This file has the words that the test and its processes exchange, as JSON on
// their standard input and output.
package faults

import (
	"fmt"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
)

// A World is a kind of link and a path.
type World struct {
	Name string
	// Network is a socket's. It is empty for ranks.
	Network string
	// Backend is 0 for TCP.
	Backend grant.Kind
	// DialerLeads makes the dialer rank 0, which adds a message to the handshake.
	DialerLeads bool
	// Strict gives both sockets RequireShared, so that they join within Dial and Accept.
	Strict bool
	// Apart puts each end in a network namespace of its own, so that their link is a TCP connection.
	Apart bool
}

// Ranks reports whether the ends are ranks, and not sockets.
func (w World) Ranks() bool { return w.Network == "" }

// Joins reports whether the ends are sockets that start as plain TCP.
func (w World) Joins() bool { return w.Network == "tcp" }

// Drains reports whether the link can move to TCP and back.
func (w World) Drains() bool { return w.Backend == grant.Region && w.Network != "vm" }

// A Stage is a part of the conversation.
type Stage string

// The stages, in order. No World has all of them.
const (
	Handshake Stage = "handshake" // with the first upgrade
	Transfer  Stage = "transfer"
	Flood     Stage = "flood" // on TCP: more than the kernels will hold
	Join      Stage = "join"
	Growth    Stage = "growth"
	Refusal   Stage = "refusal"  // of a join
	Overflow  Stage = "overflow" // from a full ring to TCP
	Drain     Stage = "drain"
	Return    Stage = "return"
	Close     Stage = "close"
)

// A Step is a moment in one end's conversation.
type Step struct {
	Stage Stage
	Name  string
}

// RedialStep names the moment before or after the nth greeting that a rank sends after a cut.
func RedialStep(n int, sent bool) string {
	if sent {
		return fmt.Sprint("after-greeting", n)
	}
	return fmt.Sprint("before-greeting", n)
}

// A Fault is what happens at a step.
type Fault string

// The faults.
const (
	Kill    Fault = "kill"
	Stall   Fault = "stall" // the step hangs while all else goes on, and then comes a kill
	Stop    Fault = "stop"
	Stutter Fault = "stutter" // a short stop at every step
	Reset   Fault = "reset"
	FIN     Fault = "fin"
	Silence Fault = "silence" // packets vanish, and none is acknowledged

	// These strike only the link between two sockets' processes, and spare the program's connection.
	// Between ranks, LinkSilence strikes the connections that there are, and lets new ones through.
	LinkReset   Fault = "link-reset"
	LinkFIN     Fault = "link-fin"
	LinkSilence Fault = "link-silence"
)

// OfLink returns what the fault does to a link, and reports false if it is not aimed at one.
func (f Fault) OfLink() (Fault, bool) {
	how, ok := strings.CutPrefix(string(f), "link-")
	return Fault(how), ok
}

// Cable is the name of the interface that joins two ends which are Apart.
const Cable = "cable"

// Timeout is both PeerTimeout and HandshakeTimeout under Silence. Stops have the
// defaults. The other faults must show with no timeout at all.
const Timeout = 4 * time.Second

// An Order is a process's argument.
type Order struct {
	World
	Region string
	Port   int // a rank's own
	Dials  bool
	Fault  Fault // empty in a rehearsal
	At     Step
	Victim bool // the fault comes at this end's step
	// Again names a step of a reconnection. The socket that takes it cuts the link once more there.
	Again string
	// Then is the fault that a rank meets at that step, if it is the victim.
	Then Fault
}

// A Cue is what the test tells a process.
type Cue struct {
	// Proceed answers Waiting, and Struck in the case of a cut.
	Proceed bool
	Address string // the other's, with Proceed
	// Cut is done to the process's TCP sockets, and answered with Severed.
	Cut Fault
	// Broken means that a switch which the process awaits may never come.
	Broken bool
	// Audit is answered with Clean, once nothing is held any more.
	Audit bool
}

// An Event is the kind of a Report.
type Event string

// The events.
const (
	Waiting Event = "waiting"
	Struck  Event = "struck"
	Severed Event = "severed"
	Ended   Event = "ended"
	Clean   Event = "clean"
)

// An Outcome is how a conversation ended.
type Outcome string

// The outcomes.
const (
	Whole       Outcome = "whole"       // all was sent and received, and closed
	Lost        Outcome = "lost"        // the error for a peer that is gone
	TimedOut    Outcome = "timed out"   // the error for one that is silent
	Unconnected Outcome = "unconnected" // an error in place of a link
	Wrong       Outcome = "wrong"       // wrong bytes, a wrong path, an early end, or any other error
)

// A Report is what a process tells the test.
type Report struct {
	Event   Event
	Time    time.Time
	Address string  `json:",omitempty"`
	Sockets int     `json:",omitempty"` // that were cut
	Outcome Outcome `json:",omitempty"`
	Error   string  `json:",omitempty"`
	Steps   []Step  `json:",omitempty"`
	// Sent counts the bytes of finished writes, and Received those that were checked.
	Sent, Received int64
	// TCPSent and TCPReceived count those of a socket's bytes that took its TCP connection.
	TCPSent, TCPReceived uint64
	// Resumed counts the reconnections that this end has agreed to, and CutAgain means that Order.Again has come.
	Resumed  int  `json:",omitempty"`
	CutAgain bool `json:",omitempty"`
}
