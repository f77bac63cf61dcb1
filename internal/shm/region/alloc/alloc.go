// Package alloc is the allocator of a region's pages, which all guests run together.
//
// It takes no lock that another guest could wait for. Every change is one atomic step
// on one word, so a process may die or be paused between any two, and a sweep frees
// what the dead leave. Any word may hold anything: that gives an error, never an access
// out of bounds. Callers turn a fault in the mapping into an error.
package alloc

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// Memory is a mapped region. The allocator reads Bytes directly, and makes every
// change through the other methods, each of which is one step at which a process may die.
type Memory interface {
	// Path names the region in errors.
	Path() string
	// Inode is equal for those of one kernel who see each other's locks.
	Inode() [16]byte
	Bytes() []byte

	CompareAndSwap(at layout.Index, from, to uint64) bool
	Store(at layout.Index, value uint64)
	Increment(at layout.Index) uint64
	ClearPage(offset int64)

	// HasData reports whether the len(buf) bytes at offset hold anything but zeros.
	HasData(offset int64, buf []byte) (bool, error)
	// Reserve makes sure that touching a range will not fault.
	Reserve(offset, size int64) error
	// Lock sets a lock of fcntl's kind on one byte, and reports false if another is in the way.
	Lock(offset int64, kind int16) (bool, error)
}

// A Header is what a region said of itself when it was opened. Whatever the shared
// words say later, every index is bounded by this private copy.
type Header struct {
	Memory
	layout.Layout
	ID    [16]byte
	Words []atomic.Uint64
}

// Tables are the allocator's tables in one region. They have no state of their own.
type Tables struct {
	*Header
	Guests    GuestTable
	Processes ProcessTable
	PageTable PageTable
}

func swap[W ~uint64](m Memory, at layout.Index, from, to W) bool {
	return m.CompareAndSwap(at, uint64(from), uint64(to))
}

// Format fills in what is missing from the header of memory that is blank or a
// region. Each word goes from zero to its final value once, so any number of
// guests can do this together, and each finishes what another left undone.
func Format(m Memory) (*Tables, error) {
	size := int64(len(m.Bytes()))
	words := memmap.Words(m.Bytes())
	if err := m.Reserve(0, layout.For(size).DataStart); err != nil {
		return nil, err
	}
	fill := func(at layout.Index, value uint64) {
		if words[at].Load() == 0 {
			m.CompareAndSwap(at, 0, value)
		}
	}
	fill(layout.MagicAt, layout.MagicWord)
	if err := layout.CheckMagic(m.Path(), words[layout.MagicAt].Load()); err != nil {
		return nil, err
	}
	fill(layout.SizeAt, layout.SizeWord(size))
	fill(layout.IDAt, rand.Uint64()|1)
	fill(layout.IDAt+1, rand.Uint64()|1)
	return Open(m)
}

// Formatted reports whether some Format has run to its end.
func Formatted(m Memory) bool { return memmap.Words(m.Bytes())[layout.IDAt+1].Load() != 0 }

// Open returns the tables of a region that is formatted.
func Open(m Memory) (*Tables, error) {
	h := &Header{Memory: m, Words: memmap.Words(m.Bytes())}
	word := h.load(layout.SizeAt)
	size := int64(uint32(word)) * shm.PageSize
	mapped := int64(len(m.Bytes()))
	if word != layout.SizeWord(size) || size < layout.MinSize {
		return nil, h.damaged("the size in its header is %#x", word)
	}
	if size > mapped {
		return nil, shm.Explain(shm.ErrDamaged, "region %s was formatted with %s, but only %s are here (give every guest the whole file, or delete it and create it again)",
			m.Path(), bytesize.Format(size), bytesize.Format(mapped))
	}
	h.Layout = layout.For(size)
	h.ID = h.readID()
	return &Tables{h, GuestTable{h}, ProcessTable{h}, PageTable{h}}, nil
}

func (h *Header) load(at layout.Index) uint64 { return h.Words[at].Load() }

func (h *Header) damaged(format string, args ...any) error {
	return layout.Damaged(h.Path(), format, args...)
}

func (h *Header) readID() (id [16]byte) {
	binary.LittleEndian.PutUint64(id[:], h.load(layout.IDAt))
	binary.LittleEndian.PutUint64(id[8:], h.load(layout.IDAt+1))
	return id
}

// CheckHeader returns an error if the header has changed in any way.
func (h *Header) CheckHeader() error {
	if h.load(layout.MagicAt) != layout.MagicWord || h.load(layout.SizeAt) != layout.SizeWord(h.Size) || h.readID() != h.ID {
		return h.damaged("its header was overwritten")
	}
	return nil
}

// Replaced reports whether the memory is now blank, switched off or another region.
func (h *Header) Replaced() bool {
	magic := h.load(layout.MagicAt)
	return magic == 0 || magic == math.MaxUint64 || (magic == layout.MagicWord && h.readID() != h.ID)
}

// BytesOf returns the memory of a run of pages.
func (h *Header) BytesOf(first, pages int) []byte {
	size := pages * shm.PageSize
	return h.Bytes()[h.OffsetOf(first):][:size:size]
}

// A Client is one process's use of a region: a slot for it, and one for its guest.
type Client struct {
	*Tables
	Kernel  *Kernel
	Guest   GuestSlot
	Process ProcessSlot

	keeper ProcessSlot // has the ID zero until the first area is offered
}

// Attach formats the memory if need be, and takes slots for this process.
func Attach(m Memory, k *Kernel) (*Client, error) {
	// Even a read of a hole faults on a full tmpfs.
	if err := m.Reserve(0, shm.PageSize); err != nil {
		return nil, err
	}
	// Marks are read first. A drained guest may be migrated at any moment, and so
	// must find no mark only in the region whose header it then reads.
	marks := readMarks(memmap.Words(m.Bytes()))
	t, err := Format(m)
	if err != nil {
		return nil, err
	}
	if err := t.checkMarks(k, marks); err != nil {
		return nil, err
	}
	c := &Client{Tables: t, Kernel: k}
	if c.Guest, err = t.Guests.Join(k); err != nil {
		return nil, err
	}
	if err := c.Sweep(); err != nil {
		return nil, err
	}
	if c.Process, err = t.Processes.join(c.Guest, k); err != nil {
		return nil, err
	}
	// A drain that began meanwhile may not have seen this process.
	if err := t.CheckDrain(k); err != nil {
		t.Processes.setState(c.Process, layout.SlotFree)
		return nil, err
	}
	return c, nil
}

// Check returns an error unless the region is the same, and both slots are still the client's.
func (c *Client) Check() error {
	if err := c.CheckHeader(); err != nil {
		return err
	}
	if c.Guests.Slot(c.Guest.Domain) != c.Guest || c.Processes.Slot(c.Process.ID) != c.Process {
		return shm.Explain(shm.ErrDamaged, "region %s: domain %d was taken for dead and lost its pages (restart this program; reclaim only dead guests, and give each guest its own UUID)", c.Path(), c.Guest.Domain)
	}
	return nil
}

// Sweep frees the pages of the processes that the client's kernel can prove dead.
func (c *Client) Sweep() error { return c.sweep(c.Kernel, c.Process.ID, false) }

// Allocate makes the client the owner of a run of pages, and sweeps if it must.
func (c *Client) Allocate(pages int) (layout.Extent, error) {
	e, ok, err := c.PageTable.claim(pages, c.Process.ID)
	if ok || err != nil {
		return e, err
	}
	if err := c.Sweep(); err != nil {
		return e, err
	}
	e, ok, err = c.PageTable.claim(pages, c.Process.ID)
	if ok || err != nil {
		return e, err
	}
	free, err := c.PageTable.FreeBytes()
	if err != nil {
		return e, err
	}
	return e, fmt.Errorf("%w: region %s has no room for %s in one piece, with %s of %s free (use a larger region or smaller rings, or free dead guests' pages with xsctl region reclaim)",
		shm.ErrNoSpace, c.Path(), bytesize.Format(int64(pages)*shm.PageSize), bytesize.Format(free), bytesize.Format(c.Capacity()))
}

// Release gives up the client's role in an extent, and clears the pages that nobody else holds.
func (c *Client) Release(e layout.Extent, role layout.Role) error {
	// Without its slots, this process's pages are a sweep's to take at any moment. And in
	// a region that was formatted anew, generations start again.
	if err := c.Check(); err != nil {
		return err
	}
	whole, err := c.PageTable.dropAll(e, role, c.Process.ID, true)
	if whole || err != nil {
		return err
	}
	if err := c.Check(); err != nil {
		return err
	}
	return c.damaged("the entries from page %d on no longer name their holder", e.First)
}

// Detach frees the slot of a client that holds no pages. It sweeps first, since the messages
// that it exchanged with a killed peer would otherwise stay until the region is next opened.
func (c *Client) Detach() error {
	if c.Check() != nil {
		return nil
	}
	c.dismissKeeper()
	err := c.Sweep()
	c.Processes.setState(c.Process, layout.SlotFree)
	return err
}
