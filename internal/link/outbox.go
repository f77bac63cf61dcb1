package link

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// outboxSize holds the eager messages of a typical exchange.
const outboxSize = 256 << 10

// An Outbox sends for a rank that may go off to compute at any moment. A message
// that waits only for a switch, and not for the receiver, should not also wait
// for the rank's next call. So the outbox keeps a copy, and sends it later.
//
// Unless it is empty, neither ring nor socket may be written by other means.
type Outbox struct {
	Link *Link

	mu    sync.Mutex
	queue []*Outgoing // while there are any, a goroutine is the link's sender
	bytes int
}

// Send is TrySend, but may keep m. If the link fails meanwhile, its receiver hears of it.
func (o *Outbox) Send(m *Outgoing) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) == 0 {
		if err := o.Link.TrySend(m); !errors.Is(err, ErrNotReady) {
			return err
		}
	}
	if o.Link.port.Switching.Load() == 0 || o.bytes+frameHeader+m.length() > outboxSize {
		return ErrNotReady
	}
	o.queue = append(o.queue, &Outgoing{Tag: m.Tag, Body: slices.Concat(m.Head, m.Body), Sent: m.Sent})
	if o.bytes += frameHeader + m.length(); len(o.queue) == 1 {
		go o.run(o.queue[0])
	}
	return nil
}

// Empty reports whether all that was kept has gone, or never will.
func (o *Outbox) Empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queue) == 0
}

func (o *Outbox) run(m *Outgoing) {
	select {
	case <-o.Link.settled:
	case <-o.Link.done:
	}
	for m != nil {
		// It polls, as a rank's C side wakes nobody.
		for pause, sent := time.Duration(0), m.Sent; errors.Is(o.Link.TrySend(m), ErrNotReady); sent = m.Sent {
			if m.Sent > sent {
				pause = 0
			}
			pause = min(max(2*pause, 50*time.Microsecond), 10*time.Millisecond)
			time.Sleep(pause)
		}
		m = o.next()
	}
}

func (o *Outbox) next() *Outgoing {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.bytes -= frameHeader + o.queue[0].length()
	if o.queue[0], o.queue = nil, o.queue[1:]; len(o.queue) == 0 {
		return nil
	}
	return o.queue[0]
}
