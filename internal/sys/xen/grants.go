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

// An Access is what the domain that is granted pages may do with them.
type Access uint16

// These are gntalloc's flags.
const (
	ReadOnly Access = 0
	Writable Access = 1
)

// A Grant is pages that this process writes and one domain may map.
type Grant struct {
	Mem  []byte
	Refs []Ref

	fd     int
	offset uint64
}

// Grant returns count zeroed pages that reader may map. Beyond Limit it fails with ENOSPC.
func (a *Allocator) Grant(reader Domain, count int, access Access) (*Grant, error) {
	arg, refs := newAllocArg(count)
	arg.domain = reader
	arg.flags = uint16(access)
	arg.count = uint32(count)
	if _, err := ioctl(a.fd, allocGref, arg); err != nil {
		return nil, err
	}
	g := &Grant{Refs: refs, fd: a.fd, offset: arg.offset}
	var err error
	if g.Mem, err = mapPages(a.fd, g.offset, count, unix.PROT_READ|unix.PROT_WRITE, access); err != nil {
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

// TakeMapping returns Mem, which the caller must then Unmap or replace before Free.
func (g *Grant) TakeMapping() []byte {
	mem := g.Mem
	g.Mem = nil
	return mem
}

// Free ends the grant. A reader that has mapped the pages keeps them.
func (g *Grant) Free() error {
	err := Unmap(g.Mem)
	_, deallocErr := ioctl(g.fd, deallocGref, &rangeArg{g.offset, uint32(len(g.Refs))})
	return errors.Join(err, deallocErr)
}

// Status is the hypervisor's reason for refusing access to a grant.
type Status int16

// The reasons that say more than "that is no grant for you".
const (
	BadDomain Status = -2  // no such domain
	Denied    Status = -8  // by the security policy
	Again     Status = -12 // the page is paged out
)

func (s Status) Error() string { return fmt.Sprintf("grant status %d", int16(s)) }

// A Mapper reaches the pages that other domains have granted to this one.
type Mapper struct{ fd int }

// OpenMapper opens the gntdev device.
func OpenMapper() (*Mapper, error) {
	fd, err := gntdev.open(0)
	if err != nil {
		return nil, err
	}
	return &Mapper{fd}, nil
}

// Fd returns the descriptor, on which callers may take locks.
func (m *Mapper) Fd() int { return m.fd }

// Close closes the device. Close its mappings first.
func (m *Mapper) Close() error { return unix.Close(m.fd) }

// Read fills buf from one granted page, without mapping it. A refusal by the
// hypervisor is a Status, which Map cannot give.
func (m *Mapper) Read(owner Domain, ref Ref, offset uint16, buf []byte) error {
	if len(buf) == 0 || int(offset)+len(buf) > PageSize {
		return unix.EINVAL
	}
	segment := &copySegment{ref: ref, offset: offset, domain: owner, dest: &buf[0], length: uint16(len(buf)), flags: copyFromGrant}
	if _, err := ioctl(m.fd, grantCopy, &copyArg{1, segment}); err != nil {
		return err
	}
	if segment.status != 0 {
		return segment.status
	}
	return nil
}

// Reaches reports false if Xen says that it has no such domain.
func (m *Mapper) Reaches(d Domain) bool {
	// Xen looks for the domain before it refuses the ref, which is reserved for the console.
	return !errors.Is(m.Read(d, 0, 0, make([]byte, 1)), BadDomain)
}

// A Mapping is another domain's pages. It keeps that domain from vanishing.
type Mapping struct {
	Mem []byte

	fd     int
	record rangeArg
}

// Map maps at least one page, with mmap's protection prot. Whatever the
// hypervisor refuses gives EINVAL.
func (m *Mapper) Map(owner Domain, refs []Ref, prot int) (*Mapping, error) {
	// In a PV guest any signal can interrupt a process's first mapping, even with
	// SA_RESTART. The kernel allows one mmap for each record, so all of it is repeated.
	for {
		mapping, err := m.tryMap(owner, refs, prot)
		if !errors.Is(err, unix.EINTR) {
			return mapping, err
		}
	}
}

func (m *Mapper) tryMap(owner Domain, refs []Ref, prot int) (*Mapping, error) {
	arg, foreign := newMapArg(len(refs))
	arg.count = uint32(len(refs))
	for i, ref := range refs {
		foreign[i] = foreignRef{uint32(owner), ref}
	}
	if _, err := ioctl(m.fd, mapGrantRef, arg); err != nil {
		return nil, err
	}
	p := &Mapping{fd: m.fd, record: rangeArg{arg.offset, arg.count}}
	access := ReadOnly
	if prot&unix.PROT_WRITE != 0 {
		access = Writable
	}
	var err error
	if p.Mem, err = mapPages(m.fd, arg.offset, len(refs), prot, access); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// ClearOnUnmap has the kernel clear the byte at offset of a writable mapping when that is closed or
// the process dies. It replaces an earlier request.
func (p *Mapping) ClearOnUnmap(offset int) error {
	_, err := ioctl(p.fd, setUnmapNotify, &notifyArg{offset: p.record.offset + uint64(offset), action: notifyClearByte})
	return err
}

// TakeMapping returns Mem, which the caller must then Unmap or replace before Close.
func (p *Mapping) TakeMapping() []byte {
	mem := p.Mem
	p.Mem = nil
	return mem
}

// Close unmaps the pages.
func (p *Mapping) Close() error {
	err := Unmap(p.Mem)
	_, unmapErr := ioctl(p.fd, unmapGrantRef, &p.record)
	return errors.Join(err, unmapErr)
}
