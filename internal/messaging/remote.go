package messaging

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
)

// A Key names a registered buffer.
type Key [16]byte

// Register opens buf to the peers that learn the key.
func (c *Courier) Register(buf []byte) (key Key) {
	rand.Read(key[:])
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.buffers[key] = buf
	}
	return key
}

// Deregister also ends the puts and gets that are under way.
func (c *Courier) Deregister(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.buffers, key)
}

// Put writes data into a peer's buffer.
func (c *Courier) Put(ctx context.Context, rank int, key Key, offset int, data []byte) error {
	return c.access(ctx, opPut, rank, key, offset, data)
}

// Get fills buf from a peer's buffer.
func (c *Courier) Get(ctx context.Context, rank int, key Key, offset int, buf []byte) error {
	return c.access(ctx, opGet, rank, key, offset, buf)
}

func (c *Courier) access(ctx context.Context, kind opKind, rank int, key Key, offset int, buf []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	} else if offset < 0 {
		return fmt.Errorf("%w: the offset is %d", ErrBounds, offset)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := c.peer(rank)
	if err != nil {
		return err
	} else if p.sendErr != nil {
		return p.sendErr
	}
	o := c.newOp(kind, p, buf)
	o.key, o.offset = key, uint64(offset)
	p.accesses = append(p.accesses, o)
	if kind == opPut && len(buf) > ringPiece {
		p.choosePiece()
	}
	return c.run(ctx, o)
}

// An access is what is left of a put or a get.
type access struct {
	id, offset, left uint64
	key              Key
}

func parseAccess(head []byte) access {
	return access{field(head, 0), field(head, 1), field(head, 2), Key(head[24:])}
}

// accessing reports whether the first put or get has a frame to send.
func (p *peer) accessing() bool {
	if len(p.accesses) == 0 {
		return false
	}
	o := p.accesses[0]
	return o.id == 0 || o.kind == opPut && o.moved < len(o.buf)
}

func (p *peer) emitAccess(force bool) bool {
	o := p.accesses[0]
	id, kind, piece := cmp.Or(o.id, p.lastID+1), kindGet, []byte(nil)
	if o.kind == opPut {
		kind, piece = kindPut, p.nextPiece(o.buf[o.moved:])
	}
	head := append(p.fields(id, o.offset+uint64(o.moved), uint64(len(o.buf)-o.moved)), o.key[:]...)
	if !p.emit(kind, head, piece, force) {
		return false
	}
	o.id, o.moved, p.lastID = id, o.moved+len(piece), max(p.lastID, id)
	return true
}

type outcome uint64

const (
	succeeded outcome = iota
	unknownKey
	outOfBounds
)

// A reply is the target's side of a peer's latest access. The peer begins
// another only when it no longer waits for this one.
type reply struct {
	access
	outcome outcome
	length  uint64 // of the buffer
	due     bool
}

// find returns all that is left to access, so that one which is out of bounds
// does not begin. It is called for each piece, as the buffer may have gone.
func (c *Courier) find(r *reply) []byte {
	buf, ok := c.buffers[r.key]
	switch length := uint64(len(buf)); {
	case r.outcome != succeeded:
	case !ok:
		r.outcome = unknownKey
	case r.offset > length || r.left > length-r.offset:
		r.outcome, r.length = outOfBounds, length
	default:
		return buf[r.offset:][:r.left]
	}
	return nil
}

func (p *peer) onPut(a access, piece []byte) error {
	if uint64(len(piece)) > a.left {
		return nonsense("a piece of %d bytes in a put of %d", len(piece), a.left)
	}
	r := &p.reply
	if r.id != a.id {
		*r = reply{}
	}
	r.access = a
	copy(p.c.find(r), piece)
	r.left -= uint64(len(piece))
	r.due = r.left == 0
	return nil
}

func (p *peer) emitReply(force bool) bool {
	r := &p.reply
	// A put's reply has nothing left, and no key to look up once more.
	var rest []byte
	if r.left > 0 {
		rest = p.c.find(r)
	}
	if len(rest) == 0 {
		sent := p.emit(kindDone, p.fields(r.id, uint64(r.outcome), r.length), nil, force)
		r.due = r.due && !sent
		return sent
	}
	piece := p.nextPiece(rest)
	if !p.emit(kindGot, p.fields(r.id), piece, force) {
		return false
	}
	r.offset, r.left = r.offset+uint64(len(piece)), r.left-uint64(len(piece))
	return true
}

func (p *peer) onGet(a access) {
	p.reply = reply{access: a, due: true}
	if len(p.c.find(&p.reply)) > ringPiece {
		p.choosePiece()
	}
}

// awaited returns nil for an access that was cancelled.
func (p *peer) awaited(id uint64) *Op {
	if len(p.accesses) == 0 || p.accesses[0].id != id || id == 0 {
		return nil
	}
	return p.accesses[0]
}

func (p *peer) onGot(id uint64, piece []byte) error {
	if o := p.awaited(id); o != nil {
		if o.kind != opGet || len(piece) > len(o.buf)-o.moved {
			return nonsense("%d bytes that were not asked for", len(piece))
		}
		o.moved += copy(o.buf[o.moved:], piece)
	}
	return nil
}

func (p *peer) onDone(id uint64, result outcome, length uint64) error {
	o := p.awaited(id)
	var err error
	switch {
	case o == nil:
		return nil
	case result == unknownKey:
		err = fmt.Errorf("at rank %d, %w", p.rank, ErrKey)
	case result == outOfBounds:
		err = fmt.Errorf("%w: %d bytes at offset %d, where rank %d has %d in all", ErrBounds, len(o.buf), o.offset, p.rank, length)
	case result != succeeded || o.moved < len(o.buf):
		return nonsense("outcome %d after %d of %d bytes", result, o.moved, len(o.buf))
	}
	p.accesses = without(p.accesses, o)
	p.c.finish(o, err)
	return nil
}
