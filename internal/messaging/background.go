package messaging

import (
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// standByTime is how long the background reader leaves the link to callers.
	standByTime = 4 * time.Millisecond
	// If callers read fewer frames than this in that time, the background reader empties
	// the link, so that a put or get does not wait behind their messages.
	minCallerFrames = 64
	// writeDelay is how long frames are left for a caller, who is likely to be back.
	writeDelay = time.Millisecond
)

// A backgroundReader is the goroutine that reads a peer's link when no caller does.
// While it sleeps on a ring, each frame costs the peer a system call. So it stands
// by for as long as callers come and go, unless one of them is asleep.
type backgroundReader struct {
	peer *peer
	wake chan struct{}

	callerSeen   bool // A caller has read the link, or wanted to, since the stand-by began.
	callerFrames int  // The frames that callers have read in that time.
	parked       bool // The goroutine waits for a caller that is asleep on the link.
}

func (r *backgroundReader) noteCaller(frames int) {
	r.callerSeen = true
	r.callerFrames += frames
}

func (r *backgroundReader) notify() { syncx.Notify(r.wake) }

func (r *backgroundReader) unpark() {
	if r.parked {
		r.parked = false
		r.notify()
	}
}

// run takes the mutex, and returns when the peer has ended.
func (r *backgroundReader) run() {
	p := r.peer
	timer := time.NewTimer(standByTime)
	defer timer.Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil {
		switch {
		case r.callerSeen && !p.hasSleepers():
			r.standBy(timer)
		case p.callers.linkBusy:
			r.parked = true
			r.pause(nil)
		default:
			p.read(p.endpoint.running)
		}
		p.writeDue()
		p.backgroundWriter.start()
	}
}

func (r *backgroundReader) standBy(timer *time.Timer) {
	r.callerSeen = false
	r.callerFrames = 0
	timer.Reset(standByTime)
	r.pause(timer.C)
	// No more messages than this fit in the window.
	for range window / overhead {
		if !r.callerSeen || r.callerFrames >= minCallerFrames || !r.peer.tryRead() {
			return
		}
		r.peer.yieldLock()
	}
}

func (r *backgroundReader) pause(timeout <-chan time.Time) {
	// An old wake-up would end a stand-by, and keep the callers from ever reading.
	select {
	case <-r.wake:
	default:
	}
	r.peer.mu.Unlock()
	defer r.peer.mu.Lock()
	select {
	case <-r.wake:
	case <-timeout:
	}
}

type writerState uint8

const (
	writerIdle writerState = iota
	writerScheduled
	writerRunning
)

// A backgroundWriter is a goroutine that exists while frames are due and no caller is
// there to send them. A caller that spins counts as there, and calls leave or sleep next.
type backgroundWriter struct {
	peer  *peer
	state writerState
	timer *time.Timer
}

func (w *backgroundWriter) isNeeded() bool { return !w.peer.callers.spinning && w.peer.hasDue() }

// schedule starts the goroutine after writeDelay, if frames are due both now and then.
func (w *backgroundWriter) schedule() {
	if w.state != writerIdle || !w.peer.hasDue() {
		return
	}
	w.state = writerScheduled
	if w.timer == nil {
		w.timer = time.AfterFunc(writeDelay, w.onTimer)
	} else {
		w.timer.Reset(writeDelay)
	}
}

// onTimer takes the mutex.
func (w *backgroundWriter) onTimer() {
	w.peer.mu.Lock()
	defer w.peer.mu.Unlock()
	if w.state == writerScheduled {
		w.state = writerIdle
		w.start()
	}
}

func (w *backgroundWriter) start() {
	if w.state != writerRunning && w.isNeeded() {
		w.state = writerRunning
		w.peer.endpoint.goroutines.Go(w.run)
	}
}

// run takes the mutex. It waits for room only with a copy in the outbox, and never
// with a caller's buffer, so that the caller can cancel at any moment.
func (w *backgroundWriter) run() {
	p := w.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	for w.isNeeded() {
		p.writer.keepAll = true
		p.writeDue()
		p.writer.keepAll = false
		if p.writer.outbox.Empty() {
			p.yieldLock()
		} else {
			err := p.writer.outbox.SendFirst(p.endpoint.running, &p.mu)
			p.writer.afterOutbox(err)
		}
	}
	w.state = writerIdle
	p.checkFlush()
}
