package control

import (
	"unsafe"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/fastpath"
)

// LendIn lets C read the socket, provided that idle reports true. The caller's idle runs
// while no frame can arrive, and must check that every earlier record has been consumed.
func (c *Conn) LendIn(idle func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.lendableLocked() || c.lease.In.Load() != fastpath.Kept || !idle() {
		return
	}
	buffer := unsafe.SliceData(c.input)
	c.inputPinner.Pin(buffer)
	c.lease.Input = unsafe.Pointer(buffer)
	c.lease.Filled = uint64(len(c.input))
	c.lease.Room = uint64(cap(c.input))
	c.lease.Consumed = uint64(c.consumed)
	c.lease.In.Store(fastpath.Lent)
}

// LendOut lets C write to the socket and the log, unless a frame is still waiting to go.
func (c *Conn) LendOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.lendableLocked() || c.lease.Out.Load() != fastpath.Kept {
		return
	}
	// C may just have spilled a frame.
	c.reclaimOutLocked()
	if c.log.unsent > 0 || len(c.log.buffer) == 0 {
		return
	}
	buffer := unsafe.SliceData(c.log.buffer)
	c.logPinner.Pin(buffer)
	c.lease.Log = unsafe.Pointer(buffer)
	c.lease.LogSize = uint64(len(c.log.buffer))
	c.sentAtLend = c.lease.Sent.Load()
	c.lease.Out.Store(fastpath.Lent)
}

func (c *Conn) lendableLocked() bool {
	_, epoll := c.channel.(epollChannel)
	return epoll && c.activeLocked() && c.resumable()
}

// Spill ends C's writing, when the socket has not taken the last bytes that C has logged.
func (c *Conn) Spill(unsent uint64) {
	// The mutex is taken last, because its holder may be waiting for C to leave.
	c.spilled.Store(unsent)
	c.lease.Out.Store(fastpath.Kept)
	c.ReclaimOut()
}

// ReclaimOut ends C's writing.
func (c *Conn) ReclaimOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reclaimOutLocked()
}

// reclaimOutLocked comes before each use of the log. It may wait, as C stays for one system call.
func (c *Conn) reclaimOutLocked() {
	if c.lease.Log == nil {
		return
	}
	syncx.PollUntil(func() bool { return fastpath.Reclaim(&c.lease.Out) })
	c.lease.Log = nil
	c.logPinner.Unpin()
	if c.lease.Sent.Load() != c.sentAtLend {
		c.dataEnd = c.log.end()
	}
	c.log.unsent = c.spilled.Swap(0)
	if c.log.unsent > 0 {
		c.watchLocked()
	}
}

// ReclaimIn ends C's reading, and waits until C has left.
func (c *Conn) ReclaimIn() {
	syncx.PollUntil(func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.reclaimInLocked()
	})
}

// reclaimInLocked comes before each read, and reports false while C is reading. It must
// not wait, because C delivers messages from there, and may then send through Go.
func (c *Conn) reclaimInLocked() bool {
	if !fastpath.Reclaim(&c.lease.In) {
		return false
	}
	if c.lease.Input != nil {
		c.lease.Input = nil
		c.inputPinner.Unpin()
		c.input = c.input[:c.lease.Filled]
		c.unpaid = int(c.lease.Consumed)
		c.consumed = 0
		c.repayLocked(c.unpaid)
	}
	return true
}
