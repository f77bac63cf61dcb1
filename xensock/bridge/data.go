package main

// #include <sys/uio.h>
// #include "bridge.h"
import "C"

import (
	"cmp"
	"errors"
	"sync"
	"time"
	"unsafe"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/outbox"
	"github.com/xensock/xensock/ringbuf"
)

// The functions here move the messages that C cannot move: those that are split, and
// those that come while the link has taken its ring or its socket back from C.

//export xs_go_sockets
func xs_go_sockets() unsafe.Pointer {
	sockets := rank.Node.Poller.Sockets
	pinned.Pin(sockets)
	return unsafe.Pointer(sockets)
}

// xs_go_alarm returns the descriptor of the node's alarm, or -1.
//
//export xs_go_alarm
func xs_go_alarm(why *C.xs_reason) C.int {
	fd, err := rank.Node.Alarm.Descriptor()
	if err != nil {
		setReason(why, err.Error())
		return -1
	}
	return C.int(fd)
}

//export xs_go_urge
func xs_go_urge(handle C.uintptr_t) { lookUp(handle).link.Urge() }

//export xs_go_poll
func xs_go_poll() { rank.Node.Poller.Poll() }

//export xs_go_serve
func xs_go_serve(handle C.uintptr_t) { lookUp(handle).link.Conn().Serve() }

//export xs_go_spill
func xs_go_spill(handle C.uintptr_t, unsent C.uint64_t) {
	lookUp(handle).link.Conn().Spill(uint64(unsent))
}

// xs_go_send sets viaGo while the outbox has messages, and C must not write the link itself.
//
//export xs_go_send
func xs_go_send(handle C.uintptr_t, request *C.xs_request, viaGo *C.bool) C.xs_status {
	p := lookUp(handle)
	s := &p.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if request.kept {
		err = s.settleOldest()
	} else {
		out := &request.message
		m := link.Outgoing{Tag: ringbuf.Tag(out.tag), Head: bytesAt(out.head, out.head_size), Body: bytesAt(out.body, out.body_size), Sent: int(request.sent)}
		err = s.trySend(&m)
		request.sent = C.size_t(m.Sent)
		request.kept = C.bool(errors.Is(err, link.ErrNotReady) && s.keep(&m))
	}
	*viaGo = C.bool(!s.outbox.Empty())
	p.link.LendOut()
	return p.status(err)
}

// maxKept holds the eager messages of a typical exchange, if each costs keptOverhead besides its length.
const maxKept, keptOverhead = 256 << 10, 8

// A sender sends for a rank that may go off to compute at any moment. A message that
// waits only for the link to connect or to change paths should not also wait for the
// rank's next call. So the sender keeps a copy, which a goroutine sends later.
type sender struct {
	mu     sync.Mutex
	outbox outbox.Outbox
	// unsettled counts the kept messages whose outcome C has yet to learn. It asks in their order.
	unsettled int
	err       error // Why a kept message could not be sent.
}

func (s *sender) trySend(m *link.Outgoing) error {
	if !s.outbox.Empty() {
		return link.ErrNotReady
	}
	return s.outbox.Link.TrySend(m)
}

func (s *sender) keep(m *link.Outgoing) bool {
	messages, bytes := s.outbox.Len()
	cost := (messages+1)*keptOverhead + bytes + m.Len()
	if s.outbox.Link.FastPath().Switching.Load() == 0 || cost > maxKept {
		return false
	}
	if s.outbox.Empty() {
		go s.flushInBackground(s.outbox.Link)
	}
	s.outbox.Keep(m)
	s.unsettled++
	return true
}

// settleOldest returns the outcome of the oldest unsettled message, or link.ErrNotReady. That
// must not wait for the later ones, because the peer may have stopped reading once it had this.
func (s *sender) settleOldest() error {
	err := s.flush()
	if errors.Is(err, link.ErrNotReady) {
		unsent, _ := s.outbox.Len()
		if unsent == s.unsettled {
			return err
		}
		err = nil
	}
	s.unsettled--
	return err
}

// flush returns link.ErrNotReady until the outbox is empty, and then nil if all has gone.
func (s *sender) flush() error {
	err := s.outbox.Flush()
	if errors.Is(err, link.ErrNotReady) {
		return err
	}
	// Switches are rare, so the outbox's storage is given back.
	s.outbox = outbox.Outbox{Link: s.outbox.Link}
	s.err = cmp.Or(s.err, err)
	return s.err
}

// flushInBackground takes the mutex. It polls, because it asks the peer for no wake-up,
// and pauses for longer and longer only while nothing moves.
func (s *sender) flushInBackground(l *link.Link) {
	const shortestPause, longestPause = 50 * time.Microsecond, 10 * time.Millisecond
	select {
	case <-l.Entered(link.Open):
	case <-l.Entered(link.Ended):
	}
	pause := shortestPause
	for {
		before := l.Status()
		s.mu.Lock()
		err := s.flush()
		s.mu.Unlock()
		if !errors.Is(err, link.ErrNotReady) {
			return
		}
		if after := l.Status(); after.Shared.Sent+after.TCP.Sent > before.Shared.Sent+before.TCP.Sent {
			pause = shortestPause
		}
		time.Sleep(pause)
		pause = min(2*pause, longestPause)
	}
}

// xs_go_recv releases the last message and returns the next.
//
//export xs_go_recv
func xs_go_recv(handle C.uintptr_t, in *C.xs_incoming) C.xs_status {
	p := lookUp(handle)
	p.payload.Unpin()
	m, err := p.link.TryRecv()
	if err == nil {
		payload := unsafe.Pointer(unsafe.SliceData(m.Payload))
		p.payload.Pin(payload)
		*in = C.xs_incoming{payload: payload, size: C.size_t(len(m.Payload)), tag: C.uint8_t(m.Tag)}
	} else if errors.Is(err, link.ErrNotReady) {
		p.link.LendOut()
		p.link.LendIn()
	}
	return p.status(err)
}

//export xs_go_release
func xs_go_release(handle C.uintptr_t) { lookUp(handle).release() }
