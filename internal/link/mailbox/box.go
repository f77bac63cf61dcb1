package mailbox

import (
	"bytes"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
)

// A Box is the owner's end of a mailbox. It is not safe for concurrent use.
type Box struct {
	pages
	// Address is what a neighbour needs to claim a slot. It never changes.
	Address []byte

	region shm.AreaHolder
	ref    *pool.Ref // keeps the region open
	taken  []int     // for each slot, the bytes that have been collected, or givenUp
}

const givenUp = -1

// Open makes a mailbox in one of the back ends, which must be a region. It has room for so many
// senders, or for MaxSlots.
func Open(backends *pool.Ref, backend shm.Backend, senders int) (*Box, error) {
	region, holdsAreas := backend.(shm.AreaHolder)
	if !holdsAreas {
		return nil, errors.New("only a region can hold a mailbox")
	}
	slots := min(senders, MaxSlots)
	area, ticket, err := region.OfferArea(shm.NoDomain, sizeOf(slots))
	if err != nil {
		return nil, err
	}
	proof := make([]byte, proofSize)
	rand.Read(proof)
	copy(area.Bytes(), proof)
	id := backend.Identity().Scope
	address := slices.Concat([]byte{version, byte(slots)}, proof, id[:], ticket)
	return &Box{pages: newPages(area, slots), Address: address, region: region, ref: backends.Only(backend), taken: make([]int, slots)}, nil
}

// Health returns an error once the region is drained or lost.
func (b *Box) Health() error { return b.ref.Health() }

// Close gives up the mailbox and its region. Close all Slots first.
func (b *Box) Close() {
	b.pages.Close()
	b.ref.Close()
}

// Doorbell returns a word that is not zero while Collect may find something.
func (b *Box) Doorbell() *atomic.Uint64 { return b.doorbell() }

// Beat sets the pulse that the senders watch.
func (b *Box) Beat(value uint64) { b.ownerPulse().set(value) }

// SenderPulse returns the pulse of the process that has claimed a slot.
func (b *Box) SenderPulse(slot int) *Pulse { return b.senderPulse(slot) }

// Collect calls take with a copy of each new letter, in the order of its slot. It gives a slot up
// if that is damaged, or if take returns false. The slot's sender then finds it sealed.
func (b *Box) Collect(take func(slot int, letter frame.Frame) bool) {
	// This comes before the states are read, so a letter that is missed rings again.
	b.doorbell().Store(0)
	for slot, taken := range b.taken {
		length := int(b.state(slot).Load() & lengthMask)
		if length == taken || taken == givenUp {
			continue
		}
		b.taken[slot] = length
		isSound := taken < length && length <= SlotSize && split(b.letters(slot)[taken:length], slot, take)
		if !isSound {
			b.taken[slot] = givenUp
			b.state(slot).Or(sealed)
		}
	}
}

// split reports whether the bytes are whole letters, and take has accepted them all.
func split(shared []byte, slot int, take func(int, frame.Frame) bool) bool {
	rest := bytes.Clone(shared)
	for len(rest) >= frame.HeaderSize && frame.Length(rest) <= len(rest) {
		letter := frame.Frame(rest[:frame.Length(rest)])
		if letter.Kind() != frame.Data || letter.Record().Flags != 0 || !take(slot, letter) {
			return false
		}
		rest = rest[len(letter):]
	}
	return len(rest) == 0
}

// Seal makes all later letters fail at their senders. One more Collect finds the rest.
func (b *Box) Seal() {
	for slot := range b.slots {
		b.state(slot).Or(sealed)
	}
}
