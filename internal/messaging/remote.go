package messaging

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
)

// A Key names a registered buffer.
type Key [16]byte

// A registry holds the buffers that peers may access. Its mutex covers only the
// lookup. The copy that follows is made under the mutex of the peer that asked.
type registry struct {
	mu      sync.RWMutex
	buffers map[Key][]byte // It is nil once the endpoint has been closed.
}

func (r *registry) lookUp(key Key) ([]byte, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	buf, ok := r.buffers[key]
	return buf, ok
}

func (r *registry) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.buffers = nil
}

// Register opens buf to the peers that learn the key.
func (e *Endpoint) Register(buf []byte) (key Key) {
	rand.Read(key[:])
	e.registry.mu.Lock()
	defer e.registry.mu.Unlock()
	if e.registry.buffers != nil {
		e.registry.buffers[key] = buf
	}
	return key
}

// Deregister also ends the puts and gets that are under way.
func (e *Endpoint) Deregister(key Key) {
	e.registry.mu.Lock()
	delete(e.registry.buffers, key)
	e.registry.mu.Unlock()
	for _, p := range *e.inUse.Load() {
		p.mu.Lock()
		p.mu.Unlock() //nolint:staticcheck // This waits for the piece that is being copied.
	}
}

// Put writes data into a peer's buffer.
func (e *Endpoint) Put(ctx context.Context, rank int, key Key, offset int, data []byte) error {
	return e.access(ctx, opPut, rank, key, offset, data)
}

// Get fills buf from a peer's buffer.
func (e *Endpoint) Get(ctx context.Context, rank int, key Key, offset int, buf []byte) error {
	return e.access(ctx, opGet, rank, key, offset, buf)
}

func (e *Endpoint) access(ctx context.Context, kind opKind, rank int, key Key, offset int, buf []byte) error {
	if offset < 0 {
		return fmt.Errorf("%w: the offset is %d", ErrBounds, offset)
	}
	p, err := e.lockPeer(ctx, rank)
	if err != nil {
		return err
	}
	defer p.mu.Unlock()
	if p.sender.err != nil {
		return p.sender.err
	}
	o := p.newOp(kind, buf)
	o.key = key
	o.offset = uint64(offset)
	p.origin.queue = append(p.origin.queue, o)
	if kind == opPut && len(buf) > ringPiece {
		p.writer.choosePieceSize()
	}
	return p.waitAndRecycle(ctx, o)
}

// An origin makes this rank's puts and gets to one peer, one at a time.
type origin struct {
	writer *frameWriter
	rank   int
	queue  []*Op // The first is under way.
}

func (g *origin) hasDue() bool {
	if len(g.queue) == 0 {
		return false
	}
	o := g.queue[0]
	return o.id == 0 || o.kind == opPut && o.moved < len(o.buf)
}

func (g *origin) writeRequest() bool {
	if !g.hasDue() {
		return false
	}
	o := g.queue[0]
	id := cmp.Or(o.id, g.writer.lastID+1)
	kind := kindGet
	var piece []byte
	if o.kind == opPut {
		kind = kindPut
		piece = g.writer.nextPiece(o.buf[o.moved:])
	}
	head := g.writer.fields(id, o.offset+uint64(o.moved), uint64(len(o.buf)-o.moved))
	if !g.writer.write(kind, append(head, o.key[:]...), piece) {
		return false
	}
	o.id = id
	o.moved += len(piece)
	g.writer.lastID = max(g.writer.lastID, id)
	return true
}

// isAwaited is false for the id of a put or get that was cancelled.
func (g *origin) isAwaited(id uint64) bool { return id != 0 && len(g.queue) > 0 && g.queue[0].id == id }

func (g *origin) onGot(id uint64, piece []byte) error {
	if !g.isAwaited(id) {
		return nil
	}
	o := g.queue[0]
	if o.kind != opGet || len(piece) > len(o.buf)-o.moved {
		return protocolError("%d bytes that were not asked for", len(piece))
	}
	o.moved += copy(o.buf[o.moved:], piece)
	return nil
}

func (g *origin) onDone(id uint64, result outcome, length uint64) error {
	if !g.isAwaited(id) {
		return nil
	}
	o := g.queue[0]
	var err error
	switch {
	case result == unknownKey:
		err = fmt.Errorf("at rank %d, %w", g.rank, ErrKey)
	case result == outOfBounds:
		err = fmt.Errorf("%w: %d bytes at offset %d, where rank %d has %d in all", ErrBounds, len(o.buf), o.offset, g.rank, length)
	case result != succeeded || o.moved < len(o.buf):
		return protocolError("outcome %d after %d of %d bytes", result, o.moved, len(o.buf))
	}
	g.finish(o, err)
	return nil
}

func (g *origin) finish(o *Op, err error) {
	g.queue = without(g.queue, o)
	o.finish(err)
}

// An access is what is left of a peer's put or get.
type access struct {
	id, offset, left uint64
	key              Key
}

func parseAccess(head []byte) access {
	return access{field(head, 0), field(head, 1), field(head, 2), Key(head[24:])}
}

type outcome uint64

const (
	succeeded outcome = iota
	unknownKey
	outOfBounds
)

// A target serves one peer's latest put or get. The peer begins another only
// when it no longer waits for this one.
type target struct {
	writer   *frameWriter
	registry *registry

	access
	outcome outcome
	length  uint64 // The length of the buffer, if the access is out of its bounds.
	due     bool   // A reply is to be sent.
}

// rest returns all that is left to access, so that an access which is out of bounds
// does not begin. It is called for each piece, as the buffer may have been deregistered.
func (t *target) rest() []byte {
	if t.outcome != succeeded {
		return nil
	}
	buf, ok := t.registry.lookUp(t.key)
	length := uint64(len(buf))
	switch {
	case !ok:
		t.outcome = unknownKey
	case t.offset > length || t.left > length-t.offset:
		t.outcome = outOfBounds
		t.length = length
	default:
		return buf[t.offset:][:t.left]
	}
	return nil
}

func (t *target) begin(a access) { *t = target{writer: t.writer, registry: t.registry, access: a} }

func (t *target) onPut(a access, piece []byte) error {
	if uint64(len(piece)) > a.left {
		return protocolError("a piece of %d bytes in a put of %d", len(piece), a.left)
	}
	if t.id != a.id {
		t.begin(a)
	}
	t.access = a
	copy(t.rest(), piece)
	t.left -= uint64(len(piece))
	t.due = t.left == 0
	return nil
}

func (t *target) onGet(a access) {
	t.begin(a)
	t.due = true
	if len(t.rest()) > ringPiece {
		t.writer.choosePieceSize()
	}
}

// writeReply sends the next piece of a get, or the outcome once nothing is left.
func (t *target) writeReply() bool {
	if !t.due {
		return false
	}
	var piece []byte
	if t.left > 0 {
		piece = t.writer.nextPiece(t.rest())
	}
	if len(piece) == 0 {
		sent := t.writer.write(kindDone, t.writer.fields(t.id, uint64(t.outcome), t.length), nil)
		t.due = !sent
		return sent
	}
	if !t.writer.write(kindGot, t.writer.fields(t.id), piece) {
		return false
	}
	t.offset += uint64(len(piece))
	t.left -= uint64(len(piece))
	return true
}
