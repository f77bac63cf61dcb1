// Package device finds, creates and maps the files and virtual devices that hold
// regions. It knows a region only by its first word, and leaves the rest to package alloc.
package device

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// A File is a plain file, a PCI resource or a DAX device, mapped whole. Its fields
// do not change after Open.
type File struct {
	Type     Type // what the file was made for
	Mapping  shm.Mapping
	Writable bool

	path    string
	fd      int
	inode   [16]byte
	start   int64 // of the region in a plain file
	address int64 // of the region in /dev/mem, if it is mapped from there
	mem     []byte
	words   []atomic.Uint64
}

// Open maps a file, whatever it holds.
func Open(path string, writable bool) (*File, error) {
	if err := checkAddress(path); err != nil {
		return nil, err
	}
	// Merely opening a device node can have an effect, so look first.
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, openError(path, err)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		if _, err := daxSize(path, &st); err != nil {
			return nil, err
		}
	}
	flags := unix.O_RDONLY
	prot := unix.PROT_READ
	if writable {
		flags = unix.O_RDWR
		prot |= unix.PROT_WRITE
	}
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, openError(path, err)
	}
	forkmark.Set(fd)
	f := &File{path: path, fd: fd, Writable: writable}
	if err := f.mapAll(flags, prot); err != nil {
		unix.Close(fd)
		return nil, err
	}
	f.words = memmap.Words(f.mem)
	return f, nil
}

func (f *File) mapAll(flags, prot int) (err error) {
	var st unix.Stat_t
	var statfs unix.Statfs_t
	if err := unix.Fstat(f.fd, &st); err != nil {
		return openError(f.path, err)
	}
	if err := unix.Fstatfs(f.fd, &statfs); err != nil {
		return openError(f.path, err)
	}
	binary.LittleEndian.PutUint64(f.inode[:], st.Dev)
	binary.LittleEndian.PutUint64(f.inode[8:], st.Ino)
	switch {
	case st.Mode&unix.S_IFMT == unix.S_IFCHR:
		f.Type = Pmem
		f.Mapping = shm.MappedDAX
		if st.Size, err = daxSize(f.path, &st); err != nil {
			return err
		}
	case statfs.Type == unix.SYSFS_MAGIC:
		f.Type = Ivshmem
		f.Mapping = shm.MappedSysfs
	default:
		f.Type = typeOf(f.fd)
		f.Mapping = shm.MappedFile
		f.start = f.Preamble()
	}
	if st.Size < f.start+layout.MinSize {
		return fmt.Errorf("region %s is too small: it has %s, and the least is %s (make a larger one with: xsctl region create PATH --size 64M)",
			f.path, bytesize.Format(st.Size), bytesize.Format(f.start+layout.MinSize))
	}
	if st.Size > layout.MaxSize {
		return fmt.Errorf("region %s is too large: it has %s, and the most is %s (make a smaller one with xsctl region create)",
			f.path, bytesize.Format(st.Size), bytesize.Format(layout.MaxSize))
	}
	if f.Mapping == shm.MappedSysfs {
		f.mem, f.address = mapCachedBAR(f.path, &st, flags, prot)
		if f.mem != nil {
			f.Mapping = shm.MappedDevMem
			return nil
		}
	}
	if f.mem, err = memmap.Shared(f.fd, f.start, int(st.Size-f.start), prot); err != nil {
		return f.mapError(st.Size, err)
	}
	return nil
}

// Close also drops the file's locks.
func (f *File) Close() error {
	return errors.Join(unix.Munmap(f.mem), unix.Close(f.fd))
}

// These methods implement alloc.Memory, which describes them.

func (f *File) Path() string                        { return f.path }
func (f *File) Inode() [16]byte                     { return f.inode }
func (f *File) Bytes() []byte                       { return f.mem }
func (f *File) Store(at layout.Index, value uint64) { f.words[at].Store(value) }
func (f *File) Increment(at layout.Index) uint64    { return f.words[at].Add(1) }
func (f *File) ClearPage(offset int64)              { clear(f.mem[offset:][:shm.PageSize]) }

func (f *File) CompareAndSwap(at layout.Index, from, to uint64) bool {
	return f.words[at].CompareAndSwap(from, to)
}

// isDevice reports whether the file can only be mapped, and not read, written or allocated.
func (f *File) isDevice() bool { return f.Mapping != shm.MappedFile }

// Guard runs do, and turns a fault in the mapping into an error, since a plain file
// can be cut short at any time.
//
// Only the allocator's work and the administration run under it. Rings and the
// channels of package vmnet, with their doorbells and checks for life, do not, so a
// fault there ends the process. Under MPI, Go has no handler for SIGBUS, and so even
// a fault under Guard ends the process.
func (f *File) Guard(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = layout.Damaged(f.path, "part of it has no memory behind it, because it was truncated or its file system is full")
		default:
			panic(r)
		}
	}()
	return do()
}

// Reserve makes sure that touching a range of a sparse file will not fault.
func (f *File) Reserve(offset, size int64) error {
	if f.isDevice() {
		return nil
	}
	mem := f.mem[max(offset, 0) : offset+size] // A pmem file's preamble is not mapped.
	if !f.Writable {
		return allocationError(f.path, size, memmap.PopulateReadOnly(mem))
	}
	err := memmap.Allocate(f.fd, f.start+offset, size)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = memmap.Populate(mem)
	}
	return allocationError(f.path, size, err)
}

// Peek returns the first word, by way of Copy.
func (f *File) Peek() (uint64, error) {
	var word [layout.WordSize]byte
	if err := f.Copy(word[:]); err != nil || word == [layout.WordSize]byte{} {
		return 0, err
	}
	// The word is written only once, so if the first copy has half of it, the second has all.
	err := f.Copy(word[:])
	return binary.LittleEndian.Uint64(word[:]), err
}

// Lock sets or clears a lock on one byte, without waiting. It reports false if
// somebody else's lock is in the way.
func (f *File) Lock(offset int64, kind int16) (bool, error) {
	lock := unix.Flock_t{Type: kind, Start: offset, Len: 1}
	err := unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_SETLK, &lock)
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
		return false, lockError(f.path, err)
	}
	return err == nil, nil
}

// HasData reports whether the region holds anything but zeros from offset on, for the
// length of buf. It reads a plain file into buf, because a read of the mapping would
// fill a hole, or fault on a full file system.
func (f *File) HasData(offset int64, buf []byte) (bool, error) {
	data := f.mem[offset:min(offset+int64(len(buf)), int64(len(f.mem)))]
	if !f.isDevice() {
		n, err := unix.Pread(f.fd, buf, f.start+offset)
		if err != nil {
			return false, fmt.Errorf("cannot read region %s: %w", f.path, err)
		}
		data = buf[:n]
	}
	return !bytes.Equal(data, zeros[:len(data)]), nil
}

// zeros is as long as the longest buffer that HasData takes.
var zeros [64 << 10]byte

// allZero reads the whole region, except for its holes. It loads from a device directly, since
// the kernel may copy uncached memory byte by byte. A drain formats a region before it unplugs it.
func (f *File) allZero() (bool, error) {
	buf := make([]byte, len(zeros))
	for at := int64(0); at < int64(len(f.mem)); at += int64(len(buf)) {
		if !f.isDevice() {
			next, err := unix.Seek(f.fd, f.start+at, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				break
			} else if err == nil {
				at = min(next-f.start, int64(len(f.mem)))
			}
		}
		if dirty, err := f.HasData(at, buf); dirty || err != nil {
			return false, err
		}
	}
	return true, nil
}

// Blank reports true for a file of zeros, false for a region of this version,
// and an error for anything else. It writes nothing.
func (f *File) Blank() (bool, error) {
	magic, err := f.Peek()
	if err != nil {
		return false, err
	}
	if magic == 0 {
		if zero, err := f.allZero(); zero || err != nil {
			return zero, err
		}
		// The magic is written first, so if the data is that of a guest that has
		// overtaken us, the magic is there by now.
		if magic, err = f.Peek(); err != nil {
			return false, err
		}
	}
	if f.isDevice() && magic == math.MaxUint64 {
		return false, fmt.Errorf("region %s %w or is switched off, and was left alone (write 1 to the file \"enable\" beside it, or add a device for xensock)", f.path, layout.ErrForeign)
	}
	return false, layout.CheckMagic(f.path, magic)
}

// A pass is so much shorter than a time slice that even a busy CPU leaves most
// of them alone, and only the best counts. Uncached, all take about 0.2 ms.
const (
	timedPasses = 8
	timedWords  = 256
	timedBytes  = timedWords * layout.WordSize
)

// Measure times reads of the region, at a place that others seldom write.
func (f *File) Measure() shm.Memory {
	m := shm.Memory{Path: f.path, Mapping: f.Mapping}
	m.Speed, m.Ordinary = bestSpeeds(f.words[layout.ProcessesAt-timedWords:layout.ProcessesAt], timeRead)
	return m
}

// bestSpeeds has timed read timedBytes of shared memory and of private memory in turn, and
// returns the best speed of each in bytes a second.
func bestSpeeds[T any](shared []T, timed func([]T) time.Duration) (speed, ordinary int64) {
	private := make([]T, len(shared))
	speedOf := func(mem []T) int64 {
		return timedBytes * int64(time.Second) / max(int64(timed(mem)), 1)
	}
	for range timedPasses {
		ordinary = max(ordinary, speedOf(private))
		speed = max(speed, speedOf(shared))
	}
	return speed, ordinary
}

func timeRead(words []atomic.Uint64) time.Duration {
	began := time.Now()
	for i := range words {
		words[i].Load()
	}
	return time.Since(began)
}
