package messaging

import (
	"errors"
	"time"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/ringbuf"
)

// Long transfers go in pieces: in a ring, short enough for one to be read while
// the next is written, and on TCP, long enough to be worth a system call.
const (
	ringPiece = 16 << 10
	tcpPiece  = 128 << 10
)

// grace is how long frames are left for a caller to send, who is likely to be
// back, before the writer is started.
const grace = time.Millisecond

func (p *peer) choosePiece() {
	p.piece = tcpPiece
	if p.link != nil && p.link.Status().Path != link.TCP {
		p.piece = min(ringPiece, p.c.cfg.RingSize/4)
	}
}

func (p *peer) nextPiece(rest []byte) []byte { return rest[:min(len(rest), p.piece)] }

// connect makes sure of a link, so that the peer's death will show. The frame
// that it takes also keeps the first message from counting as sent too soon.
func (p *peer) connect() {
	if !p.greeted && p.err == nil {
		p.greeted = p.emit(kindCredit, p.fields(0), nil, true)
		p.startWriter()
	}
}

// emit reports whether the frame has been copied. If the link takes only part of
// it, or force is set, the copy may be in the stage.
func (p *peer) emit(kind ringbuf.Tag, head, body []byte, force bool) bool {
	if p.link == nil {
		p.looped += uint64(len(head) + len(body))
		return p.handle(kind, head, body) == nil
	} else if p.staged {
		return false
	}
	m := link.Outgoing{Tag: kind, Head: head, Body: body}
	err := p.link.TrySend(&m)
	if err == nil {
		return true
	} else if !errors.Is(err, link.ErrNotReady) {
		p.mute(err)
	} else if m.Sent > 0 || force {
		p.stage = append(append(p.stage[:0], head...), body...)
		p.frame, p.staged = link.Outgoing{Tag: kind, Body: p.stage, Sent: m.Sent}, true
	}
	return p.staged
}

// mute notes that the link has ended. Its reader finds that out after the last frame.
func (p *peer) mute(err error) {
	p.muted, p.staged = true, false
	p.stopSending(p.linkFailed(err))
}

// pending reports whether there is a frame that could go, given room.
func (p *peer) pending() bool {
	return p.err == nil && !p.muted && (p.staged || p.owed >= window/4 || p.asking || p.leaving || p.reply.due ||
		p.stream != nil || len(p.withdrawn) > 0 || p.accessing() || p.mayBegin())
}

func (p *peer) mayBegin() bool { return len(p.queue) > 0 && p.affords(p.queue[0].buf) }

// pump sends a frame of each sort that is due, and reports whether any went.
func (p *peer) pump(force bool) (moved bool) {
	if !p.pending() {
		return false
	}
	if p.staged {
		if p.writing {
			return false
		}
		if err := p.link.TrySend(&p.frame); errors.Is(err, link.ErrNotReady) {
			return false
		} else if err != nil {
			p.mute(err)
			return true
		}
		p.staged, moved = false, true
	}
	if owed := p.owed; owed >= window/4 && p.emit(kindCredit, p.fields(uint64(owed)), nil, force) {
		p.unpaid, p.owed, moved = p.unpaid-owed, p.owed-owed, true
	}
	if p.asking && p.emit(kindAsk, p.fields(p.inbox[0].id), nil, force) {
		p.asking, moved = false, true
	}
	if len(p.withdrawn) > 0 && p.emit(kindWithdraw, p.fields(p.withdrawn[0]), nil, force) {
		p.withdrawn, moved = p.withdrawn[1:], true
	}
	if p.leaving && p.emit(kindBye, nil, nil, force) {
		p.leaving, moved = false, true
	}
	moved = p.mayBegin() && p.emitNext(force) || moved
	moved = p.reply.due && p.emitReply(force) || moved
	moved = p.accessing() && p.emitAccess(force) || moved
	moved = p.stream != nil && p.emitData(force) || moved
	p.checkFlushed()
	return moved
}

func (p *peer) checkFlushed() {
	if o := p.flushed; o != nil && !o.done && !p.pending() && len(p.queue)+len(p.offered) == 0 {
		p.c.finish(o, nil)
	}
}

// settle sees to it that what is pending will go although no caller comes back.
func (p *peer) settle() {
	p.checkFlushed()
	if p.armed || p.writing || !p.pending() {
		return
	}
	p.armed = true
	if p.later != nil {
		p.later.Reset(grace)
		return
	}
	p.later = time.AfterFunc(grace, func() {
		p.c.mu.Lock()
		defer p.c.mu.Unlock()
		p.armed = false
		p.startWriter()
	})
}

// driven reports whether a caller is pumping. It will settle when it stops.
func (p *peer) driven() bool { return p.spinning || p.c.anyone.spinning }

func (p *peer) startWriter() {
	if !p.writing && !p.driven() && p.pending() {
		p.writing = true
		p.c.workers.Go(p.write)
	}
}

// write is the writer, which runs while frames are pending and no caller is
// there to send them. It waits for room only with the stage in hand, never with
// a caller's buffer. It takes the mutex.
func (p *peer) write() {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for p.pending() && !p.driven() {
		p.pump(true)
		staged := p.staged
		c.mu.Unlock()
		var err error
		if staged {
			err = p.link.Send(c.stopped, &p.frame)
		}
		c.mu.Lock()
		if err != nil {
			p.mute(err)
		} else if staged {
			p.staged = false
		}
	}
	p.writing = false
	p.checkFlushed()
}
