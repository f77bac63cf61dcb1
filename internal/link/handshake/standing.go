package handshake

import (
	"io"

	"github.com/xensock/xensock/internal/link/control"
)

// A Standing is one of the three messages that follow the proofs between ranks. With them
// the two decide whether the link keeps the connection, whichever of them has dialled:
//
//	follower:  the latest serial that it has given up
//	leader:    its claim, or the zero claim if it drops the connection
//	follower:  its own claim for the same serial, or the zero claim
type Standing struct {
	Serial   control.Serial `json:"serial,omitempty"`
	Received uint64         `json:"received,omitempty"`
	// Ended replaces the others, and says why the sender's end of the link is over.
	Ended string `json:"ended,omitempty"`
}

// Send sends the message.
func (s Standing) Send(conn io.ReadWriter) error {
	e := exchange{conn: conn}
	return e.send(s)
}

// RecvStanding waits for the other end's next message. The error wraps control.ErrPeerLost
// if that end of the link is over.
func RecvStanding(conn io.ReadWriter) (s Standing, _ error) {
	e := exchange{conn: conn}
	if err := e.recv(&s); err != nil {
		return s, err
	} else if s.Ended != "" {
		return s, control.Aborted(s.Ended)
	}
	return s, nil
}
