// Package frame defines the messages on a link's control connection. A frame is a byte
// each of kind, tag, flags and zero, a big-endian 32-bit length, and a body of that length.
//
// docs/architecture.md says how to add a message.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/xensock/xensock/ringbuf"
)

const (
	// HeaderSize and MaxBody bound the length of a frame.
	HeaderSize, MaxBody = 8, 256 << 10
	// Window is how many bytes of data frames a sender may be ahead of the receiving
	// program. The receiving end always reads that much, so no control frame is ever
	// stuck behind data that a computing rank has not asked for.
	Window = 4 << 20
	// RepayAt is how many bytes a receiver consumes before it sends a Credit.
	RepayAt = Window / 4
	// AckWithDataAt is how many bytes an end reads before it puts an Ack ahead of its next
	// data frame. That costs no packet, and keeps the logs of a dialogue as small as its messages.
	AckWithDataAt = 4 << 10
	// NumberSize is the length of a frame that carries a number.
	NumberSize = HeaderSize + 8
	// MaxPingInterval is the longest time for which a running peer sends nothing.
	MaxPingInterval = 15 * time.Second
	// WakeClosed is the body of a Wake from a stream that has been closed.
	WakeClosed = "closed"
)

// A Version is a version of the link's protocol. Two ends agree on the newest that both
// speak, and a peer ends the link on a kind of frame that is not in that version.
type Version int

// The versions.
const (
	// StreamVersion is for a socket on the vm network, whose channel cannot break.
	StreamVersion Version = 1
	// ResumeVersion is for ranks. It adds the Ack, and with it the replay on a new channel.
	ResumeVersion Version = 2
)

// A Kind says what the body of a frame is. Its values are part of the protocol.
type Kind uint8

// The kinds. Proposal, Offer, Verdict and Marker are the steps of a round, in JSON.
const (
	Saved  Kind = iota // a record copied out of a ring; it is never sent
	Data               // one record
	Credit             // a number: so many bytes of data frames were consumed
	Ping               // a number: the sending ring's position, or 0
	Wake               // a ring has moved
	Abort              // text: why the sender is cutting the link
	Proposal
	Offer
	Verdict
	Marker
	End // a number: a stream ends after so many bytes
	Ack // a number: so many bytes of frames have been read in all
)

func (k Kind) String() string {
	names := [...]string{"saved", "data", "credit", "ping", "wake", "abort", "proposal", "offer", "verdict", "marker", "end", "ack"}
	if int(k) < len(names) {
		return names[k]
	}
	return "unknown"
}

// ErrProtocol is wrapped by every error for something that no correct peer sends.
var ErrProtocol = errors.New("the peer broke the protocol")

// Errorf returns an error that wraps ErrProtocol.
func Errorf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrProtocol, fmt.Errorf(format, args...))
}

// AppendHeader appends the header of a frame whose body has the given length.
func AppendHeader(b []byte, kind Kind, tag ringbuf.Tag, flags ringbuf.Flags, length int) []byte {
	b = append(b, byte(kind), byte(tag), byte(flags), 0)
	return binary.BigEndian.AppendUint32(b, uint32(length))
}

// Number returns the body of a frame that carries a number.
func Number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// AppendNumber appends a whole frame that carries a number.
func AppendNumber(b []byte, kind Kind, n uint64) []byte {
	return binary.BigEndian.AppendUint64(AppendHeader(b, kind, 0, 0, NumberSize-HeaderSize), n)
}

// Length returns the length of the frame whose header starts b, including that header.
func Length(b []byte) int { return HeaderSize + int(binary.BigEndian.Uint32(b[4:])) }

// A Frame is one whole frame.
type Frame []byte

// Kind returns the frame's kind, which may be one that this release does not know.
func (f Frame) Kind() Kind { return Kind(f[0]) }

// Body returns what follows the header.
func (f Frame) Body() []byte { return f[HeaderSize:] }

// Record returns the content of a Data or Saved frame.
func (f Frame) Record() ringbuf.Record {
	return ringbuf.Record{Tag: ringbuf.Tag(f[1]), Flags: ringbuf.Flags(f[2]), Payload: f.Body()}
}

// Number returns the content of a frame that carries a number.
func (f Frame) Number() (uint64, error) {
	if len(f.Body()) != 8 {
		return 0, Errorf("a frame of kind %d with %d bytes", f.Kind(), len(f.Body()))
	}
	return binary.BigEndian.Uint64(f.Body()), nil
}
