// Package shm is the contract between the back ends, which share pages between two
// processes, and their users. Package grant is its public face: it says whom a back
// end may trust, and documents each name here that it exports too.
//
// A back end implements [Driver] and, where they apply, [AreaSharer], [ContextMapper],
// [Notifier] and [Publisher]. docs/architecture.md lists the steps for adding one.
package shm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
)

const PageSize = 4096

// Kind names a back end. Links try those that they have in common from the lowest up.
type Kind uint8

const (
	Local  Kind = 1 // package memfd
	Region Kind = 2 // package region
	Xen    Kind = 3 // package xen
)

func (k Kind) String() string {
	switch k {
	case Local:
		return "local"
	case Region:
		return "region"
	case Xen:
		return "xen"
	}
	return fmt.Sprintf("back end %d", uint8(k))
}

// A Driver is what every back end implements. It is safe for concurrent use.
type Driver interface {
	Backend
	// Health returns nil while the back end is fit for use or is closed, and
	// otherwise an error that wraps ErrDrained or ErrLost. It may be slow.
	Health() error
	// Memory describes the mapping from which offers are made, as it was when
	// opened. A back end that maps each offer by itself returns the zero Memory.
	Memory() Memory
}

// A Backend is the public part of a Driver.
type Backend interface {
	Identity() Identity
	Offer(peer Identity, size int) (Pages, Ticket, error)
	Map(peer Identity, ticket Ticket, size int) (Pages, error)
	Space() Space
	Close() error
}

// A ContextMapper is a Driver whose Map waits for the peer's process.
type ContextMapper interface {
	// MapContext is Map, but gives up when ctx ends.
	MapContext(ctx context.Context, peer Identity, ticket Ticket, size int) (Pages, error)
}

// A Publisher is a Driver that can show this process's status to other guests and the host.
type Publisher interface {
	// Publish replaces the status, which package procstatus has encoded.
	Publish(status []byte) error
}

// A Notifier is a Driver that carries events between the two ends as well.
type Notifier interface {
	Join(own, peer Pages, gone func(error)) (Events, error)
}

type Events interface {
	Wake()
	Wait()
	Interrupt()
	Close() error
}

type Pages interface {
	Bytes() []byte
	Close() error
}

type Identity struct {
	Kind   Kind
	Scope  [16]byte
	Domain DomainID
}

type (
	DomainID uint32
	Ticket   []byte
	Space    struct{ Free, Total int64 }
	Mapping  string
)

const NoDomain DomainID = 1<<32 - 1

const (
	MappedFile   Mapping = "file"
	MappedDAX    Mapping = "dax"
	MappedDevMem Mapping = "devmem"
	MappedSysfs  Mapping = "sysfs"
)

type Memory struct {
	Path            string
	Mapping         Mapping
	Speed, Ordinary int64
}

// Uncached memory takes 50 ns or more for a word, and cached memory under 1 ns.
// An emulator slows all memory alike.
const (
	leastSpeed   = 400e6 // 20 ns for a word
	mostSlowdown = 4
)

// Check returns an error, with the cure, if the memory is too slow to beat TCP.
func (m Memory) Check() error {
	if m.Speed >= leastSpeed || m.Speed*mostSlowdown >= m.Ordinary {
		return nil
	}
	cure := "give the guests a region on virtio-pmem or NVDIMM, from xsctl region create --device pmem"
	switch m.Mapping {
	case MappedDevMem:
		cure = "end the programs that map that file, or " + cure
	case MappedFile, MappedDAX:
		cure = "keep the region's file in the host's ordinary memory, as in /dev/shm"
	}
	return fmt.Errorf("region %s is too slow to beat TCP, as uncached memory is: it reads at %d MB/s, and ordinary memory at %d MB/s (%s)",
		m.Path, m.Speed/1e6, m.Ordinary/1e6, cure)
}

var (
	ErrElsewhere = errors.New("the peer is on another host")
	ErrGuestGone = errors.New("the peer's guest was destroyed or has left this host")
	ErrNoSpace   = errors.New("out of shared pages")
	ErrAbsent    = errors.New("no shared-memory device")
	ErrDamaged   = errors.New("shared memory is damaged")
	ErrDrained   = errors.New("this guest is drained")
	ErrLost      = errors.New("the shared memory is gone")
)

// Users see these two as errors of package fs.
var (
	ErrClosed = Explain(fs.ErrClosed, "the back end is closed")
	ErrStale  = Explain(fs.ErrNotExist, "the ticket names no open offer of that size: it was withdrawn, used already, or never made")
)

type explained struct {
	cause error
	text  string
}

// Explain returns an error that matches its cause without repeating the cause's text.
func Explain(cause error, format string, args ...any) error {
	return &explained{cause, fmt.Sprintf(format, args...)}
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// WithCure adds advice to an error, unless cure is empty.
func WithCure(err error, cure string) error {
	if cure == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, cure)
}

// CheckSize rejects the sizes that no back end shares.
func CheckSize(size int) error {
	if size <= 0 || size%PageSize != 0 {
		return fmt.Errorf("cannot share %d bytes: the size must be a positive multiple of %d", size, PageSize)
	}
	return nil
}

// CheckRequest rejects the arguments that no back end takes in Offer or Map.
func CheckRequest(self, peer Identity, size int) error {
	if err := CheckSize(size); err != nil {
		return err
	}
	if peer.Kind != self.Kind || peer.Scope != self.Scope {
		return fmt.Errorf("the peer is out of reach: it uses %v %x, and this process %v %x", peer.Kind, peer.Scope, self.Kind, self.Scope)
	}
	return nil
}
