// Package ringbuf is a ring of tagged records between one writer and one
// reader, written and read in place. ring.h is the same ring in C.
//
// Each end writes only memory of its own, so the other end may map it read
// only. Neither end trusts the other: every shared value is read once and
// checked, and an impossible one gives [ErrCorrupt], never an access out of bounds. The
// payload is not protected: the writer can change it while it is being read.
// A [Guard] protects it from accidents, such as the replacement of the ring's memory.
package ringbuf

import (
	"errors"
	"fmt"
)

// Version numbers the layout. Two ends must use the same one.
const Version = 1

// Sizes in bytes.
const (
	MinSize   = 128      // of a ring
	MaxSize   = 16 << 20 // of a ring
	StateSize = 256      // of each end's state
)

// Memory is the shared memory of one ring. It starts as zeros. Each slice is
// aligned to 8 bytes, and for speed to 128.
type Memory struct {
	Data   []byte // the records, written by the writer: a power of two long
	Writer []byte // StateSize bytes written by the writer
	Reader []byte // StateSize bytes written by the reader
}

// A Tag is the caller's label on a record.
type Tag uint8

// Flags mark the pieces of a message that its sender split. The ring only
// carries them.
type Flags uint8

// A whole message has no flags.
const (
	More      Flags = 1 // another piece follows
	Continued Flags = 2 // a piece went before
)

// A Record is one entry of a ring.
type Record struct {
	Tag     Tag
	Flags   Flags
	Payload []byte
}

// A Position counts the bytes of ring that records have taken. It may wrap.
type Position uint64

// Before reports whether p comes earlier than q.
func (p Position) Before(q Position) bool { return int64(p-q) < 0 }

var (
	// ErrFull means that the reader must catch up first.
	ErrFull = errors.New("ring is full")
	// ErrEmpty means that the next record has not been written yet.
	ErrEmpty = errors.New("ring is empty")
	// ErrTooLarge means that a payload is longer than MaxPayload.
	ErrTooLarge = errors.New("record is too large for the ring")
	// ErrCorrupt means that shared memory holds what no correct peer writes.
	ErrCorrupt = errors.New("ring is corrupt")
)

// CheckSize reports whether a ring can be size bytes long.
func CheckSize(size int) error {
	if size < MinSize || size > MaxSize || size&(size-1) != 0 {
		return fmt.Errorf("ring of %d bytes: the size must be a power of two from %d to %d", size, MinSize, MaxSize)
	}
	return nil
}

// MaxPayload is the longest payload in a ring of the given size that has no Guard. No
// record is longer than half the ring, so one always fits once the reader has caught up,
// wherever the last one ended.
func MaxPayload(size int) int { return size/2 - headerSize }

func (m Memory) check() error {
	if err := CheckSize(len(m.Data)); err != nil {
		return err
	}
	if len(m.Writer) < StateSize || len(m.Reader) < StateSize {
		return fmt.Errorf("ring state of %d and %d bytes: each end needs %d", len(m.Writer), len(m.Reader), StateSize)
	}
	if !aligned(m.Data) || !aligned(m.Writer) || !aligned(m.Reader) {
		return errors.New("ring memory is not aligned to 8 bytes")
	}
	return nil
}
