package control

import (
	"slices"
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
	c.pinner.Pin(buffer)
	c.lease.Input = unsafe.Pointer(buffer)
	c.lease.Filled = uint64(len(c.input))
	c.lease.Room = uint64(cap(c.input))
	c.lease.Consumed = uint64(c.consumed)
	c.lease.In.Store(fastpath.Lent)
}

// LendOut lets C write to the socket, unless a frame is still waiting to go.
func (c *Conn) LendOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The order matters: only once the direction is kept is it sure that no spill will come.
	if c.lendableLocked() && c.lease.Out.Load() == fastpath.Kept && c.spilled.Load() == nil && len(c.output) == 0 {
		c.lease.Out.Store(fastpath.Lent)
	}
}

func (c *Conn) lendableLocked() bool {
	_, epoll := c.channel.(epollChannel)
	return epoll && !c.readClosed
}

// Spill takes over the rest of a frame that C has begun to write, and ends C's writing.
func (c *Conn) Spill(parts ...[]byte) {
	rest := slices.Concat(parts...)
	// The mutex is taken last, because its holder may be waiting for C to leave.
	c.spilled.Store(&rest)
	c.lease.Out.Store(fastpath.Kept)
	c.ReclaimOut()
}

// ReclaimOut ends C's writing.
func (c *Conn) ReclaimOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reclaimOutLocked()
}

// reclaimOutLocked comes before each write. It may wait, as C stays for one system call.
func (c *Conn) reclaimOutLocked() {
	syncx.PollUntil(func() bool { return fastpath.Reclaim(&c.lease.Out) })
	if rest := c.spilled.Load(); rest != nil {
		c.spilled.Store(nil)
		c.output = *rest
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
		c.pinner.Unpin()
		c.input = c.input[:c.lease.Filled]
		c.unpaid = int(c.lease.Consumed)
		c.consumed = 0
		c.repayLocked(c.unpaid)
	}
	return true
}
