// Package outbox keeps copies of messages that a link cannot take yet, so that
// their buffers can go back to the program. The owner of an outbox decides which
// messages to keep, and who sends them later.
package outbox

import (
	"context"
	"errors"
	"sync"

	"github.com/xensock/xensock/internal/link"
)

// An Outbox is guarded by its owner's lock. Unless it is empty, nothing else may
// send on the link.
type Outbox struct {
	Link *link.Link

	queue   []link.Outgoing // The messages that have not been sent in full.
	storage []byte          // Their bytes. It is reused once the queue is empty.
	size    int             // The length of the messages in the queue.
	waiting bool            // SendFirst has the link.
}

// Empty reports whether all the kept messages have gone.
func (o *Outbox) Empty() bool { return len(o.queue) == 0 }

// Len returns the number of kept messages, and the sum of their lengths.
func (o *Outbox) Len() (messages, bytes int) { return len(o.queue), o.size }

// Keep adds a copy of m, of which a part may have been sent already.
func (o *Outbox) Keep(m *link.Outgoing) {
	if o.Empty() {
		o.storage = o.storage[:0]
	}
	o.size += m.Len()
	if len(o.storage)+m.Len() > cap(o.storage) {
		// The old storage is not copied, so it is freed once its messages have gone.
		o.storage = make([]byte, 0, 2*o.size)
	}
	start := len(o.storage)
	o.storage = append(o.storage, m.Head...)
	o.storage = append(o.storage, m.Body...)
	o.queue = append(o.queue, link.Outgoing{Tag: m.Tag, Body: o.storage[start:], Sent: m.Sent})
}

// Flush sends what it can without waiting. It returns nil once the outbox is
// empty, and link.ErrNotReady until then. Any other error empties the outbox.
func (o *Outbox) Flush() (err error) {
	if o.waiting {
		return link.ErrNotReady
	}
	for !o.Empty() && err == nil {
		err = o.Link.TrySend(&o.queue[0])
		o.advance(err)
	}
	return err
}

// SendFirst sends the first message, and releases the owner's lock to sleep for room.
func (o *Outbox) SendFirst(ctx context.Context, lock sync.Locker) error {
	o.waiting = true
	first := o.queue[0]
	lock.Unlock()
	err := o.Link.Send(ctx, &first)
	lock.Lock()
	o.waiting = false
	o.advance(err)
	return err
}

func (o *Outbox) advance(err error) {
	if err == nil && len(o.queue) > 1 {
		o.size -= o.queue[0].Len()
		o.queue = o.queue[1:]
	} else if !errors.Is(err, link.ErrNotReady) {
		o.size = 0
		o.queue = o.queue[:0]
	}
}
