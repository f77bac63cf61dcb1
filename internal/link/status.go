package link

import "github.com/xensock/xensock/grant"

// A Path is the way that messages take.
type Path uint8

// The paths.
const (
	Pending Path = iota // none yet: senders wait
	TCP
	Shared
	Closed
)

func (p Path) String() string { return [...]string{"pending", "tcp", "shm", "closed"}[p] }

// Traffic counts bytes of messages.
type Traffic struct {
	Sent, Received uint64
}

// Status says which path a link is on, and why. It outlasts the link.
type Status struct {
	Path        Path
	Why         string
	RingSize    int // of the sending ring; 0 unless Path is Shared
	Shared, TCP Traffic
	// Via is the peer's identity in the back end of the rings, if there are any.
	// OnlyVia means that no byte can have come any other way.
	Via     grant.Identity
	OnlyVia bool
}

// noteRings comes before each change of Path. next is nil for TCP.
func (s *Status) noteRings(next *rings) {
	if next == nil {
		s.Via, s.OnlyVia = grant.Identity{}, false
	} else {
		s.Via, s.OnlyVia = next.via, s.Path == Pending || s.OnlyVia && s.Via == next.via
	}
}

// Status reports the path and the traffic so far.
func (l *Link) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.status
	s.Shared.Sent += l.port.Writer.Bytes()
	s.Shared.Received += l.port.Reader.Bytes()
	s.TCP.Sent += l.port.Lease.Sent.Load()
	s.TCP.Received += l.port.Lease.Received.Load()
	return s
}
