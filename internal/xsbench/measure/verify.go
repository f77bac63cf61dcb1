package measure

import (
	"encoding/binary"
	"fmt"
)

// content makes and checks bytes that depend on the direction, the message's
// number and the offset, so that stale, repeated, echoed or shifted ones show.
type content struct {
	sent, received uint64 // the next messages' numbers
	// fault is the first wrong byte. The burst runs on, as the peer may be
	// waiting where it would not hear of it.
	fault error
}

func newContent(leads bool) *content {
	const leader, follower = 1, 1<<40 + 128
	if leads {
		return &content{sent: leader, received: follower}
	}
	return &content{sent: follower, received: leader}
}

// Both are odd, so that even the first byte differs between any two of 256
// messages in a row.
const (
	perMessage = 0xd1342543de82ef95
	perWord    = 0x9e3779b97f4a7c15
)

func (c *content) fill(message []byte) {
	word := c.sent * perMessage
	c.sent++
	for ; len(message) >= 8; message = message[8:] {
		binary.LittleEndian.PutUint64(message, word)
		word += perWord
	}
	for i := range message {
		message[i] = byte(word >> (8 * i))
	}
}

func (c *content) check(message []byte) {
	word, rest := c.received*perMessage, message
	c.received++
	for len(rest) >= 8 && binary.LittleEndian.Uint64(rest) == word {
		rest, word = rest[8:], word+perWord
	}
	for i, got := range rest[:min(8, len(rest))] {
		if want := byte(word >> (8 * i)); got != want && c.fault == nil {
			c.fault = fmt.Errorf("byte %d of a message of %d is %#02x, and was sent as %#02x", len(message)-len(rest)+i, len(message), got, want)
		}
	}
}

// firstFault is nil while all is well, or nothing is checked.
func (c *content) firstFault() error {
	if c == nil {
		return nil
	}
	return c.fault
}
