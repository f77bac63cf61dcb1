package link

import (
	"cmp"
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
	err   error // why one of them could not be sent
}

// Send is TrySend. If it gives ErrNotReady and has kept m, ask Outcome from then on.
func (o *Outbox) Send(m *Outgoing) (kept bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) == 0 {
		if err := o.Link.TrySend(m); !errors.Is(err, ErrNotReady) {
			return false, err
		}
	}
	if o.Link.port.Switching.Load() == 0 || o.bytes+frameHeader+m.length() > outboxSize {
		return false, ErrNotReady
	}
	o.queue = append(o.queue, &Outgoing{Tag: m.Tag, Body: slices.Concat(m.Head, m.Body), Sent: m.Sent})
	o.bytes += frameHeader + m.length()
	if len(o.queue) == 1 {
		go o.run(o.queue[0])
	}
	return true, ErrNotReady
}

// Outcome gives ErrNotReady until the outbox is empty, and then nil if all has gone.
func (o *Outbox) Outcome() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) > 0 {
		return ErrNotReady
	}
	return o.err
}

func (o *Outbox) run(m *Outgoing) {
	select {
	case <-o.Link.settled:
	case <-o.Link.done:
	}
	for m != nil {
		m = o.next(o.finish(m))
	}
}

// finish polls, as a rank's C side wakes nobody.
func (o *Outbox) finish(m *Outgoing) error {
	for pause := time.Duration(0); ; time.Sleep(pause) {
		sent := m.Sent
		if err := o.Link.TrySend(m); !errors.Is(err, ErrNotReady) {
			return err
		} else if m.Sent > sent {
			pause = 0
		}
		pause = min(max(2*pause, 50*time.Microsecond), 10*time.Millisecond)
	}
}

func (o *Outbox) next(err error) *Outgoing {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.err = cmp.Or(o.err, err)
	o.bytes -= frameHeader + o.queue[0].length()
	o.queue[0], o.queue = nil, o.queue[1:]
	if len(o.queue) == 0 {
		return nil
	}
	return o.queue[0]
}
