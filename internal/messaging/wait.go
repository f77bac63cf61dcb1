package messaging

import (
	"context"
	"errors"
	"slices"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/wait"
)

type opKind uint8

const (
	opSend opKind = iota
	opRecv
	opRecvAny
	opPut
	opGet
	opClose
)

// An Op is an operation that could not be completed at once. Its peer's mutex guards it.
type Op struct {
	kind    opKind
	peer    *peer
	buf     []byte
	id      uint64 // It is 0 until the peer has heard of the operation.
	moved   int    // The bytes of buf that have been sent, put or got.
	message Message
	key     Key
	offset  uint64

	done     bool
	err      error
	unseen   bool // StartSend has refused it, and Wait has not said so yet.
	sleepers int  // Several goroutines may wait for one send.
	wake     chan struct{}
}

// Wait waits for an operation of StartSend, and cancels it if ctx ends.
func (o *Op) Wait(ctx context.Context) error {
	o.peer.mu.Lock()
	defer o.peer.mu.Unlock()
	if o.unseen {
		o.unseen = false
		o.peer.sender.unseen--
	}
	return o.peer.wait(ctx, o)
}

func (o *Op) finish(err error) {
	o.done = true
	o.err = err
	o.buf = nil
	if o.sleepers > 0 {
		o.peer.callers.sleepers -= o.sleepers
		syncx.Notify(o.wake)
	}
}

func finishAll(list *[]*Op, err error) {
	for _, o := range *list {
		o.finish(err)
	}
	*list = nil
}

// deleteAt is quick for the first of a long list, which is the usual one to go.
// A short list is moved up instead, so that its storage is reused.
func deleteAt[T any](list []T, i int) []T {
	if i > 0 || len(list) < 16 {
		return slices.Delete(list, i, i+1)
	}
	clear(list[:1])
	return list[1:]
}

func without(list []*Op, o *Op) []*Op {
	if i := slices.Index(list, o); i >= 0 {
		return deleteAt(list, i)
	}
	return list
}

// callers is the state of the goroutines that wait for operations with one peer.
type callers struct {
	spare    []*Op // Finished operations, for reuse.
	sleepers int   // The callers that rely on the background goroutines.
	spinning bool  // One caller is using spinner.
	spinner  wait.Spinner
	linkBusy bool // A caller or the background reader is asleep on the link.
}

// newOp is for an operation that ends within one call, which then recycles it.
func (p *peer) newOp(kind opKind, buf []byte) *Op {
	last := len(p.callers.spare) - 1
	if last < 0 {
		return &Op{kind: kind, peer: p, buf: buf}
	}
	o := p.callers.spare[last]
	p.callers.spare = p.callers.spare[:last]
	*o = Op{kind: kind, peer: p, buf: buf, wake: o.wake}
	return o
}

// recycle leaves o readable for as long as the mutex is held.
func (p *peer) recycle(o *Op) { p.callers.spare = append(p.callers.spare, o) }

func (p *peer) waitAndRecycle(ctx context.Context, o *Op) error {
	err := p.wait(ctx, o)
	p.recycle(o)
	return err
}

// wait reads and writes the link on the caller's goroutine for as long as that makes
// progress, and then leaves o to the background goroutines. It releases the mutex
// between any two steps.
func (p *peer) wait(ctx context.Context, o *Op) error {
	for !o.done {
		switch {
		case ctx.Err() != nil:
			p.cancel(o, ctx.Err())
		case p.maySleepOnLink(o):
			p.read(ctx)
			p.backgroundReader.noteCaller(1)
		case p.poll(o):
			if !o.done {
				p.yieldLock()
			}
		case !p.spin(o):
			p.sleep(ctx, o)
		}
	}
	p.leave()
	return o.err
}

// leave makes sure that the frames that are due go, even if no caller comes back.
func (p *peer) leave() {
	if p.hasDue() {
		p.writeDue()
		if p.hasSleepers() {
			p.backgroundWriter.start()
		}
		p.backgroundWriter.schedule()
	}
	p.checkFlush()
}

// hasSleepers reports whether a caller relies on the background goroutines. A receive
// from Any does not while a message waits for it, because that has woken it.
func (p *peer) hasSleepers() bool {
	unclaimed := len(p.receiver.inbox) > 0 && len(p.receiver.posted) == 0
	return p.callers.sleepers > 0 || p.endpoint.anySource.sleepers.Load() > 0 && !unclaimed
}

func (p *peer) cancel(o *Op, err error) {
	switch o.kind {
	case opSend:
		p.sender.cancel(o, err)
	case opRecv, opRecvAny:
		p.receiver.cancel(o, err)
	case opPut, opGet:
		p.origin.finish(o, err)
	case opClose:
		o.finish(err)
	}
}

func (p *peer) mayRead() bool { return !p.callers.linkBusy && p.link != nil && p.err == nil }

// maySleepOnLink reports whether nothing is to be sent, and only a frame can complete o.
func (p *peer) maySleepOnLink(o *Op) bool {
	if !p.mayRead() || p.hasDue() {
		return false
	}
	switch o.kind {
	case opRecv, opRecvAny:
		return p.receiver.posted[0] == o
	case opPut, opGet:
		return p.origin.queue[0] == o
	}
	return false
}

// read sleeps on the link, without the mutex, until it has handled one frame. It
// needs mayRead.
func (p *peer) read(ctx context.Context) {
	p.callers.linkBusy = true
	p.mu.Unlock()
	m, err := p.link.Recv(ctx)
	p.mu.Lock()
	p.callers.linkBusy = false
	p.backgroundReader.unpark()
	if err == nil || !errors.Is(err, ctx.Err()) {
		p.afterRead(m, err)
	}
}

// tryRead reports whether there was a frame, or the link has just ended.
func (p *peer) tryRead() bool { return p.mayRead() && p.afterRead(p.link.TryRecv()) }

func (p *peer) afterRead(m link.Incoming, err error) bool {
	if err != nil {
		if errors.Is(err, link.ErrNotReady) {
			return false
		}
		p.fail(p.wrapLinkError(err))
		return true
	}
	if p.err == nil {
		err = p.handleIncoming(m)
	}
	p.link.Release()
	if err != nil {
		p.cutLink()
		p.fail(p.wrap(err))
	}
	p.checkFlush()
	return true
}

func (p *peer) yieldLock() {
	p.mu.Unlock()
	p.mu.Lock()
}

// poll does what can be done for o without waiting, and reports any progress.
func (p *peer) poll(o *Op) bool {
	p.backgroundReader.noteCaller(0)
	wrote := p.writeDue()
	if !o.done && p.tryRead() {
		p.backgroundReader.noteCaller(1)
		return true
	}
	return wrote || o.done
}

// spin polls briefly, unless another caller is doing so, and reports any progress.
func (p *peer) spin(o *Op) bool {
	if p.callers.spinning {
		return false
	}
	p.callers.spinning = true
	p.mu.Unlock()
	progress := p.callers.spinner.Spin(func() bool {
		if !p.mu.TryLock() {
			return false
		}
		defer p.mu.Unlock()
		return p.poll(o)
	})
	p.mu.Lock()
	p.callers.spinning = false
	return progress || o.done
}

// sleep leaves o to the background goroutines until it is done or ctx ends.
func (p *peer) sleep(ctx context.Context, o *Op) {
	if o.wake == nil {
		o.wake = make(chan struct{}, 1)
	}
	o.sleepers++
	p.callers.sleepers++
	p.backgroundWriter.start()
	p.backgroundReader.notify()
	p.mu.Unlock()
	select {
	case <-o.wake:
	case <-ctx.Done():
	}
	p.mu.Lock()
	o.sleepers--
	if !o.done {
		p.callers.sleepers--
	} else if o.sleepers > 0 {
		syncx.Notify(o.wake)
	}
}
