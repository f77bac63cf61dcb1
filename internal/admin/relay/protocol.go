package relay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Between relays, each xensock connection begins with the dialer's request. In a
// session the other end then sends a ticket, and reports for as long as it lasts:
// a count and that many ports, of two bytes each. A carrier goes on with frames.
// All numbers are big-endian.
const (
	wireVersion = 1

	forSession = 1
	forCarrier = 2
)

type ticket [16]byte

type request struct {
	Version, Purpose uint8
	// The rest is for a carrier.
	Ticket   ticket
	From, To uint16
}

func send(w io.Writer, v any) error { return binary.Write(w, binary.BigEndian, v) }

func receive(r io.Reader, v any) error { return binary.Read(r, binary.BigEndian, v) }

func receiveRequest(r io.Reader) (q request, err error) {
	err = receive(r, &q)
	if err == nil && q.Version != wireVersion {
		err = fmt.Errorf("it speaks version %d of the relay's protocol, and this relay %d (install the same xsctl in both guests)", q.Version, wireVersion)
	} else if err == nil && q.Purpose != forSession && q.Purpose != forCarrier {
		err = errors.New("its request makes no sense")
	}
	return q, err
}

func sendReport(w io.Writer, ports []uint16) error {
	return send(w, append([]uint16{uint16(len(ports))}, ports...))
}

func receiveReport(r io.Reader) ([]uint16, error) {
	var count uint16
	if err := receive(r, &count); err != nil || count == 0 {
		return nil, err
	}
	ports := make([]uint16, count)
	return ports, receive(r, ports)
}
