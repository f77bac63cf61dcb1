package compat

import (
	"slices"
	"sync/atomic"
	"unsafe"
)

const (
	pageSize = 4096

	writerWakes, readerPosition, readerWakes = 384, 512, 640
)

func word(mem []byte, offset int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&mem[offset]))
}

// pages is a hold on an offer.
type pages struct {
	mem   []byte
	letGo func()
}

// rings are the two offers of one round.
type rings struct {
	own, other    pages
	written, read uint64
	seen          [2]uint64 // the other end's counts, as writer and as reader
}

func stamp(position uint64) uint64 { return position/64%(1<<23) + 1<<23 }
func span(length int) int          { return (8 + length + 63) / 64 * 64 }

// from returns an offer's ring from a position to its end.
func (p pages) from(position uint64) []byte {
	ring := p.mem[pageSize:]
	return ring[position%uint64(len(ring)):]
}

// put reports false if there is no room.
func (r *rings) put(rec record) bool {
	need := span(len(rec.payload))
	if rest := len(r.own.from(r.written)); need > rest && !r.place(record{flags: flagSkip}, rest) {
		return false
	}
	return r.place(rec, need)
}

func (r *rings) place(rec record, span int) bool {
	next, size := r.written+uint64(span), uint64(len(r.own.from(0)))
	if next > word(r.other.mem, readerPosition).Load()-1+size {
		return false
	}
	room := r.own.from(r.written)
	copy(room[8:], rec.payload)
	if ahead := word(r.own.from(next), 0); ahead.Load()>>40 == stamp(next) {
		ahead.Store(0)
	}
	word(room, 0).Store(stamp(r.written)<<40 | uint64(rec.flags)<<32 | uint64(rec.tag)<<24 | uint64(len(rec.payload)))
	r.written = next
	return true
}

// get returns skips too.
func (r *rings) get() (_ record, found bool) {
	rest := r.other.from(r.read)
	header := word(rest, 0).Load()
	if header>>40 != stamp(r.read) {
		return record{}, false
	}
	rec := record{byte(header >> 24), byte(header >> 32), slices.Clone(rest[8:][:header%(1<<24)])}
	if rec.flags == flagSkip {
		r.advance(len(rest))
	} else {
		r.advance(span(len(rec.payload)))
	}
	return rec, true
}

func (r *rings) advance(span int) {
	r.read += uint64(span)
	word(r.own.mem, readerPosition).Store(r.read + 1)
}

// wanted reports whether one of the other end's counts has changed.
func (r *rings) wanted(count int) bool {
	seen, now := &r.seen[count/readerWakes], word(r.other.mem, count).Load()
	changed := now != *seen
	*seen = now
	return changed
}
