package xen

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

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
	var err error
	if p.Mem, err = mapPages(m.fd, arg.offset, len(refs), prot); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Close unmaps the pages.
func (p *Mapping) Close() (err error) {
	if p.Mem != nil {
		err = unmapApart(p.Mem)
	}
	_, forget := ioctl(p.fd, unmapGrantRef, &p.record)
	return errors.Join(err, forget)
}
