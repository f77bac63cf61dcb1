package xen

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// LimitFile holds the number of pages that all processes together may grant.
const LimitFile = "/sys/module/xen_gntalloc/parameters/limit"

const defaultLimit = 1024

// AllocatorDevice is open in every process that grants pages.
const AllocatorDevice = "/dev/xen/gntalloc"

// Limit returns the number in LimitFile, or the kernel's default if sysfs is
// out of sight. It fails only for lack of descriptors or memory, when the default
// would be a guess that blames the limit.
func Limit() (int, error) { return parseLimit(os.ReadFile(LimitFile)) }

func parseLimit(text []byte, readErr error) (int, error) {
	if advice.Exhausted(readErr) {
		return 0, fmt.Errorf("cannot tell how many pages this guest may grant: %w", readErr)
	}
	if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return max(limit, 0), nil
	}
	return defaultLimit, nil
}

// An Allocator grants pages to other domains.
type Allocator struct{ fd int }

// OpenAllocator opens the gntalloc device.
func OpenAllocator() (*Allocator, error) {
	fd, err := gntalloc.open(0)
	if err != nil {
		return nil, err
	}
	return &Allocator{fd}, nil
}

// Fd returns the descriptor, on which callers may take locks.
func (a *Allocator) Fd() int { return a.fd }

// Close closes the device. Free its grants first.
func (a *Allocator) Close() error { return unix.Close(a.fd) }

// A Grant is pages that this process writes and one domain may read.
type Grant struct {
	Mem  []byte
	Refs []Ref

	fd     int
	offset uint64
}

// Grant returns count zeroed pages that reader may map, but not for writing.
// Beyond Limit it fails with ENOSPC.
func (a *Allocator) Grant(reader Domain, count int) (*Grant, error) {
	arg, refs := newAllocArg(count)
	arg.domain, arg.count = reader, uint32(count)
	if _, err := ioctl(a.fd, allocGref, arg); err != nil {
		return nil, err
	}
	g := &Grant{Refs: refs, fd: a.fd, offset: arg.offset}
	var err error
	if g.Mem, err = mapPages(a.fd, g.offset, count, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return nil, errors.Join(err, g.Free())
	}
	return g, nil
}

// Arm has the kernel clear the byte at offset, and then signal port, when the
// pages are freed or the process dies. The port stays open for that.
func (g *Grant) Arm(offset int, port Port) error {
	_, err := ioctl(g.fd, setUnmapNotify, &notifyArg{g.offset + uint64(offset), notifyClearByte | notifySendEvent, port})
	return err
}

// Disarm undoes Arm.
func (g *Grant) Disarm(offset int) error {
	_, err := ioctl(g.fd, setUnmapNotify, &notifyArg{offset: g.offset + uint64(offset)})
	return err
}

// Free ends the grant. A reader that has mapped the pages keeps them.
func (g *Grant) Free() (err error) {
	if g.Mem != nil {
		err = unmapApart(g.Mem)
	}
	_, dealloc := ioctl(g.fd, deallocGref, &rangeArg{g.offset, uint32(len(g.Refs))})
	return errors.Join(err, dealloc)
}
