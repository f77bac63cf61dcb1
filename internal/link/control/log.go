package control

import (
	"math/bits"

	"github.com/xensock/xensock/internal/link/fastpath"
)

// minLog holds the steps of a round.
const minLog = 1 << 10

// A replayLog keeps the bytes that have been sent until the peer acknowledges them. It is
// a circular buffer whose two ends are in the lease, because C appends to it and reads
// acknowledgements too. Its user must hold the outgoing direction of the lease.
//
//	Acknowledged <= flushed() <= Logged
type replayLog struct {
	lease  *fastpath.Lease
	buffer []byte // empty, or a power of two long; see Lease.Origin
	unsent uint64 // the bytes at the end that the current channel has not taken
	// trimmedAt is the end of the log at the last call of trim.
	trimmedAt uint64
}

func (l *replayLog) end() uint64     { return l.lease.Logged }
func (l *replayLog) flushed() uint64 { return l.end() - l.unsent }

// start is the offset of the oldest byte that is kept, even if the peer claims to have more.
func (l *replayLog) start() uint64 { return min(l.lease.Acknowledged.Load(), l.flushed()) }

func (l *replayLog) held() uint64 { return l.end() - l.start() }

// append adds bytes, which count as unsent.
func (l *replayLog) append(p []byte) {
	if len(p) == 0 {
		return
	}
	size := uint64(len(p))
	needed := l.held() + size
	if needed > uint64(len(l.buffer)) {
		l.resize(needed)
	}
	if needed == size {
		l.lease.Origin = l.end()
	}
	l.place(l.end(), p)
	l.lease.Logged += size
	l.unsent += size
}

// from returns the bytes from an offset to the end, in two parts.
func (l *replayLog) from(offset uint64) (first, second []byte) {
	size := l.end() - offset
	if size == 0 {
		return nil, nil
	}
	first = l.buffer[l.index(offset):]
	first = first[:min(size, uint64(len(first)))]
	return first, l.buffer[:size-uint64(len(first))]
}

// trim gives back the memory that the traffic since the last call has not needed.
func (l *replayLog) trim() {
	needed := l.held() + l.end() - l.trimmedAt
	l.trimmedAt = l.end()
	if len(l.buffer) > minLog && 4*needed < uint64(len(l.buffer)) {
		l.resize(needed)
	}
}

func (l *replayLog) resize(needed uint64) {
	start := l.start()
	first, second := l.from(start)
	l.buffer = make([]byte, 1<<bits.Len64(max(needed, minLog)-1))
	l.place(start, first)
	l.place(start+uint64(len(first)), second)
}

func (l *replayLog) index(offset uint64) uint64 {
	return (offset - l.lease.Origin) % uint64(len(l.buffer))
}

func (l *replayLog) place(offset uint64, p []byte) {
	n := copy(l.buffer[l.index(offset):], p)
	copy(l.buffer, p[n:])
}
