package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/linkhook"
	"github.com/xensock/xensock/ringbuf"
)

// window is how many bytes of data frames may be unconsumed. The receiving end
// always takes that much off the channel, so no control frame is ever stuck
// behind data that a computing rank has not asked for.
const window = 4 << 20

// A wire is the framing on a link's channel. The link's mutex guards it, and
// must be held for all methods in this file but attach and serve.
type wire struct {
	channel Channel // nil before the link is attached and after it has ended
	input   []byte  // the start of the next frame
	output  []byte  // what the channel has not taken yet
	mute    bool    // nothing more is to be sent
	deaf    bool    // nothing more is to be read
	trailer int     // bytes that have followed the last data frame

	ready func() // the link's serve, bound once, since every sleep may need it

	// Room for the arguments of a write, so that they are not allocated.
	header [frameHeader]byte
	parts  [maxParts][]byte
}

// attach gives a claimed link its channel.
func (l *Link) attach(c Channel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive.Err() != nil {
		c.Close()
		return
	}
	l.wire = wire{channel: c, input: make([]byte, 0, 4096), ready: l.serve}
	l.port.Lease.Credit.Store(window)
	if polled, ok := c.(polledChannel); ok {
		l.port.Lease.Socket = uint32(polled.socket)
	}
	l.watch()
	l.scheduleTick()
	close(l.attached)
}

func (l *Link) watch() {
	if w := &l.wire; !w.deaf {
		if err := w.channel.Watch(w.ready, len(w.output) > 0); err != nil {
			l.fail(advice.Explain(err))
		}
	}
}

func (l *Link) sendControl(kind frameKind, body []byte) {
	if l.wire.channel != nil && !l.wire.mute {
		defer linkhook.Sending(frameNames[kind])()
	}
	l.sendFrame(kind, 0, 0, body, nil)
}

func (l *Link) sendNumber(kind frameKind, n uint64) {
	l.sendControl(kind, binary.BigEndian.AppendUint64(nil, n))
}

// sendFrame never fails and never waits: it keeps what the channel does not take.
// It reports whether the frame has gone already.
func (l *Link) sendFrame(kind frameKind, tag ringbuf.Tag, flags ringbuf.Flags, head, body []byte) bool {
	l.takeOut()
	w := &l.wire
	if w.channel == nil || w.mute {
		return false
	} else if len(w.output) > window {
		// Data waits for the output to empty, so these are answers.
		l.fail(fmt.Errorf("%w: it asks for answers, and does not read them", ErrProtocol))
		return false
	}
	w.parts = [maxParts][]byte{appendFrameHeader(w.header[:0], kind, tag, flags, len(head)+len(body)), head, body}
	w.trailer += frameHeader + len(head) + len(body)
	if kind == frameData {
		w.trailer = 0
	}
	idle, written := len(w.output) == 0, 0
	if idle {
		written = w.write(w.parts[:])
	}
	for _, part := range w.parts {
		skip := min(written, len(part))
		w.output, written = append(w.output, part[skip:]...), written-skip
	}
	clear(w.parts[:])
	if idle && len(w.output) > 0 {
		l.watch()
	}
	return len(w.output) == 0
}

// write leaves errors for reading to find, after all that the peer had sent.
func (w *wire) write(parts [][]byte) int {
	n, _ := w.channel.Write(parts)
	return n
}

// serve moves bytes in both directions, as far as that needs no waiting.
func (l *Link) serve() {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &l.wire
	if w.channel == nil || w.deaf {
		return
	}
	if len(w.output) > 0 {
		w.parts[0] = w.output
		w.output = slices.Delete(w.output, 0, w.write(w.parts[:1]))
		if len(w.output) == 0 {
			l.watch()
			l.hintSender()
		}
	}
	if !l.takeIn() {
		return
	}
	if err := l.readFrames(); err != nil {
		w.deaf = true
		_ = w.channel.Watch(nil, false)
		l.fail(err)
	}
}

func (l *Link) readFrames() error {
	// C may have left some.
	if err := l.takeFrames(); err != nil {
		return err
	}
	w := &l.wire
	n, err := w.channel.Read(w.input[len(w.input):cap(w.input)])
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: its process ended without closing the link", ErrPeerLost)
	} else if err != nil {
		return fmt.Errorf("%w: its process or its connection ended (%w)", ErrPeerLost, err)
	}
	w.input = w.input[:len(w.input)+n]
	return l.takeFrames()
}

// takeFrames handles the whole frames in the input, and leaves room to read more.
func (l *Link) takeFrames() error {
	w := &l.wire
	rest := w.input
	filled := len(rest) == cap(rest)
	for len(rest) >= frameHeader {
		length := frameLength(rest)
		if length > frameHeader+maxFrameBody {
			return fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, length)
		} else if length > len(rest) {
			break
		}
		if err := l.handle(rest[:length]); err != nil {
			return err
		}
		rest = rest[length:]
	}
	// The buffer grows with the traffic, until it holds the longest frame.
	if filled && cap(w.input) < frameHeader+maxFrameBody {
		w.input = make([]byte, 0, 4*cap(w.input))
	}
	if len(rest) != len(w.input) {
		w.input = append(w.input[:0], rest...)
	}
	return nil
}

func (l *Link) handle(raw []byte) error {
	switch f := parseFrame(raw); f.kind {
	case frameData:
		return l.takeData(raw)
	case frameCredit, framePing, frameEnd:
		if len(f.Payload) != 8 {
			return fmt.Errorf("%w: a frame of kind %d with %d bytes", ErrProtocol, f.kind, len(f.Payload))
		}
		return l.takeNumber(f.kind, binary.BigEndian.Uint64(f.Payload))
	case frameWake:
		if string(f.Payload) == partingWake {
			l.parting.Store(true)
		}
		l.hintReceiver()
		l.hintSender()
		l.port.Urged.Store(1)
		l.node.raiseAlarm()
	case frameAbort:
		return fmt.Errorf("%w: it cut the link, saying %.500q", ErrPeerLost, f.Payload)
	case frameProposal, frameOffer, frameVerdict, frameMarker:
		l.inbox.holding = l.inbox.holding || f.kind == frameMarker
		f.Payload = bytes.Clone(f.Payload)
		select {
		case l.control <- f:
		default:
			return fmt.Errorf("%w: it does not wait for answers", ErrProtocol)
		}
	default:
		return fmt.Errorf("%w: a frame of unknown kind %d", ErrProtocol, f.kind)
	}
	return nil
}

func (l *Link) takeNumber(kind frameKind, n uint64) error {
	switch {
	case kind == framePing:
		return l.checkRing(ringbuf.Position(n))
	case kind == frameEnd:
		if !l.traits.stream || !l.end.CompareAndSwap(nil, new(n)) {
			return fmt.Errorf("%w: an end where there is no stream to end", ErrProtocol)
		}
		l.hintReceiver()
	case n > window-l.port.Lease.Credit.Load():
		return fmt.Errorf("%w: credit for %d bytes that were never sent", ErrProtocol, n)
	default:
		l.port.Lease.Credit.Add(n)
		l.hintSender()
	}
	return nil
}

// closeWire tells the peer the cause, if the channel takes it at once. It closes
// a socket. A channel in shared pages it returns, to be closed without the mutex.
func (l *Link) closeWire(cause error) (inPages Channel) {
	if c := l.wire.channel; c != nil {
		if l.channel != nil && l.status.TCP.Sent > 0 {
			l.stranded = len(l.wire.output)+l.channel.unacknowledged() > l.wire.trailer
		}
		l.sendControl(frameAbort, []byte(cause.Error()))
		if l.traits.stream && l.channel == nil {
			inPages = c
		} else {
			c.Close()
		}
		l.wire = wire{}
	}
	return inPages
}
