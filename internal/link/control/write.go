package control

import (
	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/ringbuf"
)

// Credit keeps the data in the log within frame.Window. Beyond crowdedLog, frames that can
// be spared are left out. Only answers to a peer that never acknowledges them reach maxLog.
const crowdedLog, maxLog = frame.Window * 3 / 2, 2*frame.Window - frame.MaxBody

// Send sends a control frame.
func (c *Conn) Send(kind frame.Kind, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendLocked(kind, body)
}

// SendIfIdle is Send for a frame that is repeated anyway, and so must not pile up.
func (c *Conn) SendIfIdle(kind frame.Kind, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleLocked() {
		c.writeFrameLocked(kind, body)
	}
}

// Ping is SendIfIdle for a Ping frame, which an Ack comes with. That lets the peer's log
// shrink, and lets the peer tell later if this guest has been reverted to a snapshot.
func (c *Conn) Ping(position uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleLocked() {
		frames := c.appendAckLocked(c.scratch[:0])
		c.writeLocked(frame.AppendNumber(frames, frame.Ping, position), nil, nil)
	}
}

func (c *Conn) idleLocked() bool {
	c.reclaimOutLocked()
	return !c.writeClosed && c.log.unsent == 0 && c.log.held() < crowdedLog
}

// SendLast is Send, after which only Finish sends anything. Neither end then closes a socket
// with unread bytes in it, which would reset the connection under the other.
func (c *Conn) SendLast(kind frame.Kind, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledgeLocked()
	c.sendLocked(kind, body)
	c.lastEnd = c.log.end()
	c.writeClosed = true
}

// Finish acknowledges the peer's last frame. It comes after SendLast.
func (c *Conn) Finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resumable() {
		defer trace.Sending(frame.Ack.String())()
		c.writeLocked(c.appendAckLocked(c.scratch[:0]), nil, nil)
	}
}

// SendWake sends a Wake frame, and reports whether the channel has taken it at once.
func (c *Conn) SendWake() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reclaimOutLocked()
	// A Wake that has yet to go serves for this one too.
	if c.wakeEnd > c.log.flushed() || c.log.held() >= crowdedLog {
		return false
	}
	c.writeFrameLocked(frame.Wake, nil)
	c.wakeEnd = c.log.end()
	return !c.writeClosed && c.log.unsent == 0
}

// SendData sends one record, unless credit is short or the channel is blocked. Between
// two channels, records wait in the log.
func (c *Conn) SendData(tag ringbuf.Tag, flags ringbuf.Flags, head, body []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reclaimOutLocked()
	size := uint64(len(head) + len(body))
	blocked := c.log.unsent > 0 && c.tenure.attached()
	if blocked || c.lease.Credit.Load() < frame.HeaderSize+size {
		return false
	}
	// The credit is spent first, because C may read its repayment at once.
	c.lease.Credit.Add(-(frame.HeaderSize + size))
	c.lease.Sent.Add(size)
	headers := c.scratch[:0]
	if c.lease.Read.Load()-c.lease.Told >= frame.AckWithDataAt {
		headers = c.appendAckLocked(headers)
	}
	c.writeLocked(frame.AppendHeader(headers, frame.Data, tag, flags, int(size)), head, body)
	c.dataEnd = c.log.end()
	return true
}

// Repay gives the peer credit for so many bytes of data frames, which have been consumed.
func (c *Conn) Repay(consumed int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.repayLocked(consumed)
}

func (c *Conn) repayLocked(consumed int) {
	c.consumed += consumed
	if c.consumed < frame.RepayAt {
		return
	}
	if !c.writeClosed {
		defer trace.Sending(frame.Credit.String())()
		// The Ack goes first, so that the credit finds room in the peer's log.
		frames := c.appendAckLocked(c.scratch[:0])
		c.writeLocked(frame.AppendNumber(frames, frame.Credit, uint64(c.consumed)), nil, nil)
	}
	c.unpaid -= c.consumed
	c.consumed = 0
}

func (c *Conn) acknowledgeLocked() {
	if c.resumable() && !c.writeClosed {
		c.writeLocked(c.appendAckLocked(c.scratch[:0]), nil, nil)
	}
}

// appendAckLocked appends an Ack of all that has been read, if the peer keeps a log.
func (c *Conn) appendAckLocked(b []byte) []byte {
	if !c.resumable() {
		return b
	}
	c.reclaimOutLocked()
	c.controlBytes = 0
	c.lease.Told = c.lease.Read.Load()
	return frame.AppendNumber(b, frame.Ack, c.lease.Told)
}

func (c *Conn) sendLocked(kind frame.Kind, body []byte) {
	if !c.writeClosed {
		defer trace.Sending(kind.String())()
	}
	c.writeFrameLocked(kind, body)
}

func (c *Conn) writeFrameLocked(kind frame.Kind, body []byte) {
	if !c.writeClosed {
		c.writeLocked(frame.AppendHeader(c.scratch[:0], kind, 0, 0, len(body)), body, nil)
	}
}

// writeLocked appends to the outgoing stream. It writes to the channel before it copies
// to the log, so that the peer need not wait for the copy.
func (c *Conn) writeLocked(header, head, body []byte) {
	c.reclaimOutLocked()
	if c.closed {
		return
	}
	if err := c.checkLogLocked(); err != nil {
		c.handler.Fail(err)
		return
	}
	c.parts = [maxParts][]byte{header, head, body}
	idle := c.log.unsent == 0 && c.tenure.attached()
	written := 0
	if idle {
		// An error is left for reading to find, after all that the peer had sent.
		written, _ = c.channel.Write(c.parts[:])
	}
	for _, part := range c.parts {
		c.log.append(part)
	}
	clear(c.parts[:])
	c.markFlushedLocked(written)
	if idle && c.log.unsent > 0 {
		c.watchLocked()
	}
}

func (c *Conn) checkLogLocked() error {
	acknowledged := c.lease.Acknowledged.Load()
	if acknowledged > c.log.flushed() {
		return frame.Errorf("it acknowledges %d bytes that were never sent", acknowledged-c.log.flushed())
	} else if c.log.held() > maxLog {
		return frame.Errorf("it asks for answers, and does not read them")
	}
	return nil
}

func (c *Conn) flushLocked() {
	c.parts[0], c.parts[1] = c.log.from(c.log.flushed())
	written, _ := c.channel.Write(c.parts[:2])
	clear(c.parts[:])
	c.markFlushedLocked(written)
	if c.log.unsent == 0 {
		c.watchLocked()
		c.handler.Writable()
	}
}

func (c *Conn) markFlushedLocked(written int) {
	c.log.unsent -= uint64(written)
	if !c.resumable() {
		c.lease.Acknowledged.Store(c.log.flushed())
	}
}

// Settled reports, after Finish, whether the peer has no more need of this end.
func (c *Conn) Settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A peer that misses this end's last Ack finds the link ended when it calls again.
	flushing := c.log.unsent > 0 && c.tenure.attached()
	return !flushing && c.lease.Acknowledged.Load() >= c.lastEnd
}

// DataAcknowledged reports whether the peer has said that it has every data frame.
func (c *Conn) DataAcknowledged() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reclaimOutLocked()
	return c.resumable() && c.lease.Acknowledged.Load() >= c.dataEnd
}

// Delivered reports whether all that was sent has reached the peer's machine.
func (c *Conn) Delivered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.closed && c.log.unsent == 0
}
