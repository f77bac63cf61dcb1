package measure

import (
	"encoding/binary"
	"fmt"
	"time"
)

// A Transport carries messages whose length both ends know beforehand.
type Transport interface {
	Send(message []byte) error
	// Start sends without waiting for the receiver. The message must stay
	// unchanged until Wait, which completes all that were started.
	Start(message []byte) error
	Wait() error
	// Recv fills all of message.
	Recv(message []byte) error
}

// A step is Window messages from the leader, and one reply. Ping-pong is a
// window of one, with a reply of the same size.
type step struct {
	Size, Window, Reply int
}

// A burst is a few milliseconds of steps: Warm that are not timed, and then
// Samples timings of Batch steps each.
type burst struct {
	step
	Warm, Samples, Batch int
}

const (
	maxSamples = 1 << 14
	maxBatch   = 1 << 20
)

func (b burst) check() error {
	within := func(n, most int) bool { return n >= 1 && n <= most }
	if within(b.Size, MaxSize) && within(b.Reply, b.Size) && within(b.Window, windowFor(b.Size, MaxWindow)) &&
		within(b.Warm+1, maxBatch) && within(b.Samples, maxSamples) && within(b.Batch, maxBatch) {
		return nil
	}
	return fmt.Errorf("the peer asks for a burst that is out of range: %+v", b)
}

// A burstRunner runs bursts at one end.
type burstRunner struct {
	out, in  []byte
	marks    []time.Duration
	verifier *verifier // nil unless every byte is checked
}

// lead runs the burst, and returns the time of each sample. The slice is good
// until the next call.
//
// The clock is read just after sending, while the messages are on their way and
// this end would only wait. So two readings are whole steps apart, and a clock
// that is quicker than the wait adds nothing to them.
func (x *burstRunner) lead(t Transport, b burst) ([]time.Duration, error) {
	out, in := x.buffers(b.Size, b.Window, b.Reply)
	// The first sample must not include the time that the follower takes to get here.
	if err := x.leadStep(t, out[:1], in[:1], 1, nil); err != nil {
		return nil, err
	}
	x.marks = grown(x.marks, b.Samples+1)
	untimed := b.Warm
	for i := range x.marks {
		for range untimed {
			if err := x.leadStep(t, out, in, b.Window, nil); err != nil {
				return nil, err
			}
		}
		if err := x.leadStep(t, out, in, b.Window, &x.marks[i]); err != nil {
			return nil, err
		}
		untimed = b.Batch - 1
	}
	for i := range b.Samples {
		x.marks[i] = x.marks[i+1] - x.marks[i]
	}
	return x.marks[:b.Samples], nil
}

func (x *burstRunner) leadStep(t Transport, out, in []byte, window int, mark *time.Duration) error {
	if err := x.send(t, out, window); err != nil {
		return err
	}
	if mark != nil {
		*mark = now()
	}
	return x.recv(t, in)
}

// follow is the other end of lead.
func (x *burstRunner) follow(t Transport, b burst) error {
	out, in := x.buffers(b.Reply, 1, b.Size)
	err := x.followStep(t, out[:1], in[:1], 1)
	for left := b.Warm + 1 + b.Samples*b.Batch; left > 0 && err == nil; left-- {
		err = x.followStep(t, out, in, b.Window)
	}
	return err
}

func (x *burstRunner) followStep(t Transport, out, in []byte, window int) error {
	for range window {
		if err := x.recv(t, in); err != nil {
			return err
		}
	}
	return x.send(t, out, 1)
}

// send sends a window of messages. If they are verified, each has bytes of its own, and they
// lie one after another in the buffer that begins with first.
func (x *burstRunner) send(t Transport, first []byte, window int) error {
	for i := range window {
		message := first
		if x.verifier != nil {
			message = first[i*len(first) : (i+1)*len(first)]
			x.verifier.fill(message)
		}
		if window == 1 {
			return t.Send(message)
		} else if err := t.Start(message); err != nil {
			return err
		}
	}
	return t.Wait()
}

func (x *burstRunner) recv(t Transport, message []byte) error {
	err := t.Recv(message)
	if err == nil && x.verifier != nil {
		x.verifier.check(message)
	}
	return err
}

func (x *burstRunner) buffers(out, window, in int) (_, _ []byte) {
	if out*window > cap(x.out) {
		x.out = make([]byte, out*window)
		// Pages that were never written are all the kernel's one page of zeros,
		// which is quicker to read than real memory.
		for i := range x.out {
			x.out[i] = byte(i)
		}
	}
	x.in = grown(x.in, in)
	return x.out[:out], x.in
}

func grown[T any](s []T, length int) []T {
	if length > cap(s) {
		return make([]T, length)
	}
	return s[:length]
}

// A verifier makes and checks bytes that depend on the direction, the message's number and the
// offset, so that stale, repeated, echoed or shifted bytes are noticed.
type verifier struct {
	sent, received uint64 // the next messages' numbers
	// fault is the first wrong byte. The burst runs on, as the peer may be
	// waiting where it would not hear of it.
	fault error
}

func newVerifier(leads bool) *verifier {
	const leader, follower = 1, 1<<40 + 128
	if leads {
		return &verifier{sent: leader, received: follower}
	}
	return &verifier{sent: follower, received: leader}
}

// Both are odd, so that even the first byte differs between any two of 256
// messages in a row.
const (
	perMessage = 0xd1342543de82ef95
	perWord    = 0x9e3779b97f4a7c15
)

func (c *verifier) fill(message []byte) {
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

func (c *verifier) check(message []byte) {
	word, rest := c.received*perMessage, message
	c.received++
	for len(rest) >= 8 && binary.LittleEndian.Uint64(rest) == word {
		rest = rest[8:]
		word += perWord
	}
	for i, got := range rest[:min(8, len(rest))] {
		if want := byte(word >> (8 * i)); got != want && c.fault == nil {
			c.fault = fmt.Errorf("byte %d of a message of %d is %#02x, and was sent as %#02x", len(message)-len(rest)+i, len(message), got, want)
		}
	}
}

// firstFault is nil while all is well, or nothing is checked.
func (c *verifier) firstFault() error {
	if c == nil {
		return nil
	}
	return c.fault
}
