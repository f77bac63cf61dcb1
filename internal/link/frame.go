package link

import (
	"encoding/binary"

	"github.com/xensock/xensock/ringbuf"
)

// After the handshake the channel carries frames: a byte each of kind, tag,
// flags and zero, a big-endian 32-bit length, and that many bytes.
const (
	frameHeader  = 8
	maxFrameBody = 256 << 10
)

type frameKind uint8

const (
	frameData   frameKind = iota + 1 // one record
	frameCredit                      // 8 bytes: so many bytes of data frames were consumed
	framePing                        // 8 bytes: the sending ring's position, or 0
	frameWake                        // a ring has moved
	frameAbort                       // text: why the sender is cutting the link

	// The steps of a switch, in JSON.
	frameProposal
	frameOffer
	frameVerdict
	frameMarker

	frameEnd // 8 bytes: a Stream ends after so many bytes
)

// frameNames are for linkhook. A kind that is left out goes by the empty name.
var frameNames = map[frameKind]string{
	frameCredit: "credit", framePing: "ping", frameWake: "wake", frameAbort: "abort", frameEnd: "end",
	frameProposal: "proposal", frameOffer: "offer", frameVerdict: "verdict", frameMarker: "marker",
}

// partingWake is the body of a frameWake from a Stream that has been closed.
const partingWake = "closed"

type frame struct {
	kind frameKind
	ringbuf.Record
}

func appendFrameHeader(b []byte, kind frameKind, tag ringbuf.Tag, flags ringbuf.Flags, length int) []byte {
	return binary.BigEndian.AppendUint32(append(b, byte(kind), byte(tag), byte(flags), 0), uint32(length))
}

// frameLength is the length, with its header, of the frame that starts b.
func frameLength(b []byte) int { return frameHeader + int(binary.BigEndian.Uint32(b[4:])) }

// parseFrame reads a frame that is known to be whole.
func parseFrame(b []byte) frame {
	return frame{frameKind(b[0]), ringbuf.Record{Tag: ringbuf.Tag(b[1]), Flags: ringbuf.Flags(b[2]), Payload: b[frameHeader:frameLength(b)]}}
}
