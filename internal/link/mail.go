package link

import (
	"fmt"
	"sync/atomic"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/ringbuf"
)

// Mail is the way by which a link's first messages, its letters, go while it is Dormant. An end
// posts none once it has started, and each collects the last of them before its first path opens.
// So letters come before all other messages.
type Mail interface {
	// Post reports whether it has sent the whole message. It is called with the lifecycle's
	// mutex held, and may call only Deliver of any link.
	Post(Outgoing) bool
	// Finish calls Deliver with all the letters that are left, and for the last time. It may be
	// called again.
	Finish()
	// Drained reports whether a drain has taken this end's mailbox away.
	Drained() bool
}

// letters counts what a link has sent and received as mail.
type letters struct {
	mail                     Mail // nil if this end has no mailbox
	sent, received           atomic.Uint64
	bytesSent, bytesReceived atomic.Uint64
}

// onlyLetters is the reason in the Status of a link that has had no other path.
const onlyLetters = "its few short messages went by mailbox, through the region back end"

// postOrConnect reports whether m has gone as a letter. If not, the link has started.
func (l *Link) postOrConnect(m Outgoing) bool {
	l.life.mu.Lock()
	posted := l.life.state == Dormant && l.letters.mail != nil && l.letters.mail.Post(m)
	if posted {
		l.letters.sent.Add(1)
		l.letters.bytesSent.Add(uint64(m.Len()))
	}
	l.life.mu.Unlock()
	if posted {
		l.subscribe()
	} else {
		l.Connect()
	}
	return posted
}

// Deliver gives the link's receiver a letter from the peer. It is for the link's Mail.
func (l *Link) Deliver(letter ringbuf.Record) {
	l.letters.received.Add(1)
	l.letters.bytesReceived.Add(uint64(len(letter.Payload)))
	l.inbox.addLetter(letter)
	l.subscribe()
}

func (b *inbox) addLetter(letter ringbuf.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.frames = frame.AppendHeader(b.frames, frame.Saved, letter.Tag, 0, len(letter.Payload))
	b.frames = append(b.frames, letter.Payload...)
	b.notifyLocked()
}

func (l *letters) finish() {
	if l.mail != nil {
		l.mail.Finish()
	}
}

// settle collects the peer's last letters, and checks that they are as many as it has posted.
func (l *letters) settle(posted uint64) error {
	l.finish()
	received := l.received.Load()
	if received != posted {
		return fmt.Errorf("%w: the peer put %d messages into this rank's mailbox, and %d were found (something has overwritten or replaced the region)",
			ringbuf.ErrCorrupt, posted, received)
	}
	return nil
}

func (l *letters) drained() bool { return l.mail != nil && l.mail.Drained() }

// addTo counts the letters as traffic through shared memory.
func (l *letters) addTo(s *Status) {
	if l.sent.Load()+l.received.Load() == 0 {
		return
	}
	s.Shared.Sent += l.bytesSent.Load()
	s.Shared.Received += l.bytesReceived.Load()
	if s.Path == Pending {
		s.Path = Shared
		s.Why = onlyLetters
		s.Via.Kind = grant.Region
	}
}
