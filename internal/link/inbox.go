package link

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/ringbuf"
)

// An inbox knows the incoming path, and holds the records that are in no ring: those from
// the connection, and those saved from a ring that was given up. They all come before
// anything in the current ring. The connection and the switcher fill it, and the Receiver
// empties it.
type inbox struct {
	parts
	streamEnd atomic.Pointer[uint64] // the length of the peer's stream, once it has told

	mu     sync.Mutex
	path   Path
	frames []byte
	// After the peer's marker, its data is held back until the records of the old path
	// are in frames.
	holding bool
	held    []byte
	// oldRings counts the bytes that came through rings before the current one.
	oldRings uint64
}

func (b *inbox) addData(f frame.Frame) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.holding:
		b.held = append(b.held, f...)
	case b.path == TCP:
		b.frames = append(b.frames, f...)
		b.notifyLocked()
	default:
		return errDataOffTCP(b.path)
	}
	return nil
}

func errDataOffTCP(path Path) error {
	return frame.Errorf("data on the channel while the path is %v", path)
}

func (b *inbox) holdData() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holding = true
}

func (b *inbox) setStreamEnd(f frame.Frame) error {
	length, err := f.Number()
	if err != nil {
		return err
	}
	if !b.cfg.Policy.Stream || !b.streamEnd.CompareAndSwap(nil, &length) {
		return frame.Errorf("an end where there is no stream to end")
	}
	b.sleeper.HintReceiver()
	return nil
}

// checkRing compares the ring with the position that its writer has reported.
func (b *inbox) checkRing(written ringbuf.Position) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.path != Shared || b.holding {
		return nil
	}
	if b.fast.Reader.Position().Before(written) {
		b.sleeper.HintReceiver()
	}
	return b.fast.Reader.Check(written)
}

// stop closes the path, and waits until the receiver has left the ring.
func (b *inbox) stop() {
	b.mu.Lock()
	onRing := b.path == Shared
	b.setPathLocked(Pending)
	b.fast.In.Close()
	b.mu.Unlock()
	if onRing {
		b.fast.In.WaitEmpty()
	}
}

// copyUnread empties a ring that nobody else is reading, and returns its records as frames.
// It reads one lap at most, which is all that a writer that has stopped can have left.
func copyUnread(ring *ringbuf.Reader) (frames []byte, _ error) {
	end := ring.Position() + ringbuf.Position(ring.Size())
	for ring.Position().Before(end) {
		record, err := ring.Peek()
		if errors.Is(err, ringbuf.ErrEmpty) {
			break
		} else if err != nil {
			return frames, err
		}
		frames = frame.AppendHeader(frames, frame.Saved, record.Tag, record.Flags, len(record.Payload))
		frames = append(frames, record.Payload...)
		ring.Advance()
	}
	return frames, nil
}

func (b *inbox) addSaved(frames []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.frames = append(b.frames, frames...)
}

// start opens a new path, after stop. next is nil unless the path is Shared.
func (b *inbox) start(path Path, next *rings.Pair) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if path != TCP && len(b.held) > 0 {
		return errDataOffTCP(path)
	}
	b.frames = append(b.frames, b.held...)
	b.held = nil
	b.holding = false
	b.oldRings += b.fast.Reader.Bytes()
	b.fast.Reader = ringbuf.Reader{}
	if next != nil {
		_ = next.InitReader(&b.fast.Reader) // the pair has checked the memory
	}
	b.setPathLocked(path)
	b.notifyLocked()
	return nil
}

func (b *inbox) setPathLocked(path Path) {
	if alarm := b.cfg.Policy.Alarm; alarm != nil {
		if b.path == TCP {
			alarm.Signals.Sockets.Add(^uint32(0))
		}
		if path == TCP {
			alarm.Signals.Sockets.Add(1)
		}
	}
	b.path = path
}

// announceEnd makes the receiver look, once the link's error has been published.
func (b *inbox) announceEnd() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = nil
	b.notifyLocked()
}

func (b *inbox) notifyLocked() {
	b.fast.InboxPending.Store(1)
	b.sleeper.HintReceiver()
	b.cfg.Policy.Alarm.Raise()
}

// take returns all frames, and keeps the empty buffer for the next ones. When there are
// none it opens the ring, if there is one, since only now are all older records out.
// Otherwise it returns ErrNotReady or the link's error.
func (b *inbox) take(empty []byte) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	frames := b.frames
	b.frames = empty
	if len(frames) > 0 {
		return frames, nil
	}
	b.fast.InboxPending.Store(0)
	err := b.life.err()
	if b.path != Shared && err == nil {
		return frames, ErrNotReady
	}
	// Neither a link on a ring nor one that has ended has a use for the buffers.
	b.frames = nil
	if err == nil {
		b.fast.In.Open()
	}
	return nil, err
}

// idleOnTCP reports whether the next record will come from the connection.
func (b *inbox) idleOnTCP() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.path == TCP && !b.holding && len(b.frames) == 0
}

func (b *inbox) unread() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.frames)
}

func (b *inbox) ringBytes() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.oldRings + b.fast.Reader.Bytes()
}
