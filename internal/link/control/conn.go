package control

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/link/frame"
)

// A connection's error wraps one of these, if this end or the peer has ended it.
var (
	ErrClosed   = errors.New("closed")
	ErrPeerLost = errors.New("the peer is gone")
	// ErrHungUp is for a channel whose other end was closed, and not reset.
	ErrHungUp = fmt.Errorf("%w: its process ended without closing the link", ErrPeerLost)
)

// A Handler is told what happens on a Conn. The Conn's mutex is held during each call,
// so a Handler must neither wait nor call the Conn.
type Handler interface {
	// Handle gets every frame but Credit, Ack and Abort, in order. The frame lasts until
	// Handle returns. An error ends the reading, and is passed to Fail.
	Handle(frame.Frame) error
	// Writable says that SendData is worth another try.
	Writable()
	// Repair asks for a new channel, until ctx ends.
	Repair(ctx context.Context)
	// Fail says that the connection is of no more use.
	Fail(error)
}

// A Conn is one stream of frames in each direction. From frame.ResumeVersion on, the streams
// outlast the Channel that carries them: see Claim. Any goroutine may call a Conn, and none
// is ever made to wait for the peer.
type Conn struct {
	// These never change.
	Version frame.Version // as the handshake has agreed
	handler Handler
	lease   *fastpath.Lease
	ready   func() // Serve, bound once so that watching does not allocate

	lag atomic.Int64 // that of the channel
	// spilled counts the bytes that are left of a frame which C has begun to write.
	spilled atomic.Uint64

	mu      sync.Mutex
	channel Channel // nil between two channels
	tenure  tenure
	closed  bool

	readClosed   bool
	input        []byte         // the start of the next frame
	inputPinner  runtime.Pinner // holds input while C has it
	unpaid       int            // bytes of data frames for which no credit has been sent
	consumed     int            // the part of those that the program is done with
	controlBytes int            // bytes of other frames that have come since Go last sent an Ack

	writeClosed bool
	log         replayLog
	logPinner   runtime.Pinner // holds the log's buffer while C has it
	sentAtLend  uint64         // lease.Sent as C got the log
	// These are the offsets in the log after the last data frame, the last Wake, and the
	// frame of SendLast.
	dataEnd, wakeEnd, lastEnd uint64
	// These hold the arguments of a write, so that it does not allocate.
	scratch [2 * frame.NumberSize]byte
	parts   [maxParts][]byte
}

// NewConn returns a Conn that has no channel until a claim is resumed.
func NewConn(version frame.Version, lease *fastpath.Lease, handler Handler) *Conn {
	c := &Conn{Version: version, handler: handler, lease: lease, input: make([]byte, 0, 4096), log: replayLog{lease: lease}}
	c.ready = c.Serve
	lease.Credit.Store(frame.Window)
	return c
}

func (c *Conn) resumable() bool { return c.Version >= frame.ResumeVersion }

// Lag returns that of the channel.
func (c *Conn) Lag() time.Duration { return time.Duration(c.lag.Load()) }

// Watch tells a channel with a Lag that a frame is expected soon.
func (c *Conn) Watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchLocked()
}

// watchLocked has the connection served whenever it is ready.
func (c *Conn) watchLocked() {
	if !c.activeLocked() {
		return
	}
	if err := c.channel.Watch(c.ready, c.log.unsent > 0); err != nil {
		c.handler.Fail(advice.Explain(err))
	}
}

// activeLocked reports whether there is a channel to read and write.
func (c *Conn) activeLocked() bool { return c.tenure.attached() && !c.readClosed }

// Serve moves bytes in both directions, as far as that needs no waiting.
func (c *Conn) Serve() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.activeLocked() {
		return
	}
	if c.log.unsent > 0 {
		c.flushLocked()
	}
	if !c.reclaimInLocked() {
		return
	}
	if err := c.readLocked(); err != nil {
		c.closeReadLocked()
		c.handler.Fail(err)
	}
}

// Abort tells the peer the cause if the channel takes that at once, and stops using the
// channel, which Close then closes. It reports whether data was still on its way.
func (c *Conn) Abort(cause error) (dataLost bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reclaimOutLocked()
	dataLost = c.log.flushed() < c.dataEnd
	c.sendLocked(frame.Abort, []byte(cause.Error()))
	c.closeReadLocked()
	c.tenure.endRepair()
	c.writeClosed = true
	c.closed = true
	c.input = nil
	c.log.buffer = nil
	return dataLost
}

// Close follows Abort. It may be slow if the channel is in shared pages.
func (c *Conn) Close() {
	c.mu.Lock()
	channel := c.channel
	c.channel = nil
	c.mu.Unlock()
	if channel != nil {
		channel.Close()
	}
}
