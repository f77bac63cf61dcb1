package ringbuf

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"sync/atomic"
)

// A Guard protects a ring whose memory can be replaced between any two instructions, as
// when a guest is migrated. Either both ends of a ring have one, or neither has.
//
// The payload of a guarded record ends with a checksum, which the caller does not see. The
// reader copies each record out, and returns the copy only if the checksum fits. So it
// returns what the writer committed next, whatever mixture of old, new and foreign pages it
// has read. The checksum is no defence against somebody who knows the key.
//
// Before an end stores anything, it checks that the memory still has its mark and its own
// position. So it stores no more than 4 KiB in memory that is no longer the ring's.
type Guard struct {
	// Key is random, the same at both ends, and used for no other ring.
	Key [2]uint64
	// Mark is a word in the memory that this end writes. The caller has set it to Value,
	// which is random.
	Mark  *atomic.Uint64
	Value uint64
}

// ErrReplaced is the form that ErrCorrupt takes in a guarded ring.
var ErrReplaced = fmt.Errorf("%w: its memory was replaced or overwritten, as when a guest is migrated, restored or reverted without a drain (move a guest with xsctl migrate, or run xsctl drain first)", ErrCorrupt)

// A guard is one end's copy of a Guard. It is zero in a plain ring.
type guard struct {
	key0, key1 uint64
	mark       *atomic.Uint64 // shared
	value      uint64
	written    *atomic.Uint64 // shared: the writer's position
	buffer     buffer         // has the private copy of a payload, and is used only by Go
}

func newGuard(m Memory, g Guard) guard {
	return guard{key0: g.Key[0], key1: g.Key[1], mark: g.Mark, value: g.Value, written: word(m.Writer, positionOffset)}
}

func (g *guard) isOn() bool { return g.mark != nil }

func (g *guard) isMarked() bool { return g.mark.Load() == g.value }

// corrupt describes what is wrong with a ring.
func (g *guard) corrupt(format string, args ...any) error {
	cause := ErrCorrupt
	if g.isOn() {
		cause = ErrReplaced
	}
	return fmt.Errorf("%w: %s", cause, fmt.Sprintf(format, args...))
}

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

// sum returns the checksum of the record at pos. before counts the bytes of all earlier
// payloads, so that a false skip record cannot hide any of them.
func (g *guard) sum(pos Position, header, before uint64, payload []byte) uint64 {
	le := binary.LittleEndian
	a, b := g.key1^uint64(pos), g.key0^header
	for ; len(payload) >= sumBlock; payload = payload[sumBlock:] {
		a = mix(le.Uint64(payload)^g.key0, le.Uint64(payload[8:])^a)
		b = mix(le.Uint64(payload[16:])^g.key1, le.Uint64(payload[24:])^b)
	}
	var last [sumBlock]byte
	copy(last[:], payload)
	a = mix(le.Uint64(last[:])^g.key0, le.Uint64(last[8:])^a)
	b = mix(le.Uint64(last[16:])^g.key1, le.Uint64(last[24:])^b)
	return mix(a^g.key1, b^g.key0^before)
}
