package link

import (
	"context"
	"fmt"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/ringbuf"
)

type marker struct {
	// Position is the end of the sender's last record in the old ring, if any.
	Position ringbuf.Position `json:"position"`
}

// move changes the path: first this end's sending, then, at the peer's marker,
// its receiving.
func (l *Link) move(to Path, next *rings, why string) error {
	l.stopWriting()
	l.startWriting(to, next, why)
	if err := l.followMarker(to, next); err != nil {
		l.stopWriting()
		next.close()
		return err
	}
	l.rings.close()
	l.rings = next
	if next != nil {
		l.ref.Store(next.ref)
	} else {
		l.ref.Store(nil)
	}
	return nil
}

func (l *Link) stopWriting() {
	l.mu.Lock()
	inUse := l.out == Shared
	l.out = Pending
	l.takeOut()
	l.port.Out.open.Store(0)
	l.mu.Unlock()
	if inUse {
		l.port.Out.drain()
	}
}

func (l *Link) startWriting(to Path, next *rings, why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &l.port.Writer
	// A failed link withholds its first marker, which would let the peer's Dial
	// succeed. No data may go without it.
	marked := l.status.Path != Pending || l.alive.Err() == nil
	if marked {
		l.sendControl(frameMarker, encode(marker{w.Position()}))
	}
	l.status.Shared.Sent += w.Bytes()
	*w = ringbuf.Writer{}
	// Before the gate opens, so that the new ring's first wake-up takes its channel.
	l.listenTo(next)
	if next != nil {
		_ = w.Init(next.out) // negotiate has checked the memory
		// Otherwise growth has been asked for, and is either due or was refused.
		if l.rings == nil || next.size > l.rings.size {
			l.allowGrowth()
		}
	}
	// Nothing follows the last marker, so neither end closes a socket with unread
	// bytes in it, which would reset the connection under the other.
	l.wire.mute = to == Closed
	if marked {
		l.out = to
		if next != nil {
			l.port.Out.open.Store(1)
		}
	}
	if to != Closed {
		l.status.noteRings(next)
		l.status.Path, l.status.Why, l.status.RingSize = to, why, w.Size()
	}
	l.hintSender()
}

func (l *Link) stopReading() {
	l.mu.Lock()
	inUse := l.in == Shared
	l.setInPath(Pending)
	l.port.In.open.Store(0)
	l.mu.Unlock()
	if inUse {
		l.port.In.drain()
	}
	waitUntil(func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.takeIn()
	})
}

// followMarker waits for the end of the peer's old path, and puts what is left
// on it ahead of all that follows.
func (l *Link) followMarker(to Path, next *rings) error {
	var end marker
	if err := l.recvStep(frameMarker, nil, &end); err != nil {
		return err
	}
	l.stopReading()
	r := &l.port.Reader
	var saved []byte
	if l.rings != nil {
		var err error
		if saved, err = saveUnread(r); err != nil {
			return err
		} else if r.Position() != end.Position {
			return fmt.Errorf("%w: its records end at %#x, but the writer stopped at %#x", ringbuf.ErrCorrupt, r.Position(), end.Position)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.inbox.add(saved)
	if to != TCP && len(l.inbox.held) > 0 {
		return fmt.Errorf("%w: data on the channel while the path is %v", ErrProtocol, to)
	}
	l.inbox.add(l.inbox.held)
	l.inbox.held, l.inbox.holding = nil, false
	l.status.Shared.Received += r.Bytes()
	*r = ringbuf.Reader{}
	if next != nil {
		_ = r.Init(next.in) // negotiate has checked the memory
	}
	l.setInPath(to)
	l.notifyReceiver()
	return nil
}

func (l *Link) setInPath(to Path) {
	if l.node != nil && l.in == TCP {
		l.node.signals.Sockets.Add(^uint32(0))
	}
	l.in = to
	if l.node != nil && to == TCP {
		l.node.signals.Sockets.Add(1)
	}
}

// linger waits until the channel has taken the last marker.
func (l *Link) linger() error {
	for {
		l.mu.Lock()
		flushed := len(l.wire.output) == 0
		l.mu.Unlock()
		if flushed {
			return ErrClosed
		} else if !syncx.Sleep(l.alive, time.Millisecond) {
			return context.Cause(l.alive)
		}
	}
}
