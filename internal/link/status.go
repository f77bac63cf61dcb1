package link

import "github.com/xensock/xensock/grant"

// A Path is the way that messages take in one direction.
type Path uint8

// The paths.
const (
	Pending Path = iota // there is none just now, so a sender waits
	TCP
	Shared
	Closed // a round has closed the link
)

func (p Path) String() string { return [...]string{"pending", "tcp", "shm", "closed"}[p] }

// Traffic counts bytes of messages.
type Traffic struct {
	Sent, Received uint64
}

// Status says which path a link was last put on, and why. It outlasts the link.
type Status struct {
	Path        Path
	Why         string
	RingSize    int // of the sending ring; 0 if there is none
	Shared, TCP Traffic
	// Via is the peer's identity in the back end of the rings, if there are any.
	// OnlyVia means that no byte can have come any other way.
	Via     grant.Identity
	OnlyVia bool
}

// Status reports the path and the traffic so far.
func (l *Link) Status() Status {
	s := l.senderStatus()
	s.Shared.Received = l.inbox.ringBytes()
	s.TCP = Traffic{l.fast.Lease.Sent.Load(), l.fast.Lease.Received.Load()}
	l.letters.addTo(&s)
	return s
}
