package grant

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

// A regionFile is a plain file, a PCI resource or a DAX device, mapped whole.
type regionFile struct {
	path     string
	fd       int
	inode    [16]byte // device and inode numbers
	made     Device   // what the file was made for
	start    int64    // of the region in a plain file
	device   bool     // can only be mapped: no read, write or fallocate
	mapping  Mapping
	writable bool
	mem      []byte
	words    []atomic.Uint64

	// beforeWrite lets tests stop a process between any two shared writes.
	beforeWrite func()
}

func openRegionFile(path string, writable bool) (*regionFile, error) {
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
	flags, prot := unix.O_RDONLY, unix.PROT_READ
	if writable {
		flags, prot = unix.O_RDWR, unix.PROT_READ|unix.PROT_WRITE
	}
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, openError(path, err)
	}
	forkmark.Set(fd)
	f := &regionFile{path: path, fd: fd, writable: writable}
	if err := f.mapAll(flags, prot); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return f, nil
}

func (f *regionFile) mapAll(flags, prot int) error {
	var st unix.Stat_t
	var fs unix.Statfs_t
	if err := unix.Fstat(f.fd, &st); err != nil {
		return openError(f.path, err)
	}
	if err := unix.Fstatfs(f.fd, &fs); err != nil {
		return openError(f.path, err)
	}
	binary.LittleEndian.PutUint64(f.inode[:], st.Dev)
	binary.LittleEndian.PutUint64(f.inode[8:], st.Ino)
	switch {
	case st.Mode&unix.S_IFMT == unix.S_IFCHR:
		f.made, f.mapping, f.device = Pmem, MappedDAX, true
		size, err := daxSize(f.path, &st)
		if err != nil {
			return err
		}
		st.Size = size
	case fs.Type == unix.SYSFS_MAGIC:
		f.made, f.mapping, f.device = Ivshmem, MappedSysfs, true
	default:
		f.made, f.mapping = deviceOf(f.fd), MappedFile
		f.start = f.made.preamble()
	}
	if st.Size < f.start+minRegionSize {
		return fmt.Errorf("region %s is too small: it has %s, and the least is %s (make a larger one with: xsctl region create PATH --size 64M)",
			f.path, bytesize.Format(st.Size), bytesize.Format(f.start+minRegionSize))
	}
	if st.Size > maxRegionSize {
		return fmt.Errorf("region %s is too large: it has %s, and the most is %s (make a smaller one with xsctl region create)",
			f.path, bytesize.Format(st.Size), bytesize.Format(maxRegionSize))
	}
	if f.mapping == MappedSysfs {
		if mem := mapCachedBAR(f.path, &st, flags, prot); mem != nil {
			f.mem, f.words, f.mapping = mem, wordsOf(mem), MappedDevMem
			return nil
		}
	}
	mem, err := mapSharedAt(f.fd, f.start, int(st.Size-f.start), prot)
	if err != nil {
		return f.mapError(st.Size, err)
	}
	f.mem, f.words = mem, wordsOf(mem)
	return nil
}

// close also drops the file's locks.
func (f *regionFile) close() error {
	return errors.Join(unix.Munmap(f.mem), unix.Close(f.fd))
}

func (f *regionFile) load(at wordIndex) uint64 { return f.words[at].Load() }

// toWrite returns a word that is about to be changed.
func (f *regionFile) toWrite(at wordIndex) *atomic.Uint64 {
	if f.beforeWrite != nil {
		f.beforeWrite()
	}
	return &f.words[at]
}

func swap[W ~uint64](f *regionFile, at wordIndex, from, to W) bool {
	return f.toWrite(at).CompareAndSwap(uint64(from), uint64(to))
}

// guard runs do, and turns a fault in the mapping into an error. Every access
// to the mapping goes through it, since the file can be cut short at any time.
func (f *regionFile) guard(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = f.damaged("part of it has no memory behind it, because it was truncated or its file system is full")
		default:
			panic(r)
		}
	}()
	return do()
}

func (f *regionFile) damaged(format string, args ...any) error {
	return fmt.Errorf("%w: region %s: %s (stop its guests, delete its file on the host, and create it again)", ErrDamaged, f.path, fmt.Sprintf(format, args...))
}

// reserve makes sure that touching a range of a sparse file will not fault.
func (f *regionFile) reserve(offset, size int64) error {
	if f.device {
		return nil
	}
	err := fallocate(f.fd, f.start+offset, size)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil // guard catches the fault instead
	}
	return allocationError(f.path, size, err)
}

// peek returns the first word, without filling a hole in a sparse file.
func (f *regionFile) peek() (uint64, error) {
	var b [wordSize]byte
	if !f.device {
		if _, err := unix.Pread(f.fd, b[:], f.start); err != nil {
			return 0, fmt.Errorf("cannot read region %s: %w", f.path, err)
		}
		if b == [wordSize]byte{} {
			return 0, nil
		}
	}
	// Unlike a read, this cannot see half of a word that is being written.
	return f.load(magicAt), nil
}

// allZero reads the whole region, except for its holes.
func (f *regionFile) allZero() (bool, error) {
	const chunk = 64 << 10
	zeros, buf := make([]byte, chunk), make([]byte, chunk)
	for at, size := int64(0), int64(len(f.mem)); at < size; at += chunk {
		var got []byte
		if f.device {
			got = f.mem[at:min(at+chunk, size)]
		} else {
			next, err := unix.Seek(f.fd, f.start+at, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				break
			} else if err == nil {
				at = next - f.start
			}
			n, err := unix.Pread(f.fd, buf, f.start+at)
			if err != nil {
				return false, fmt.Errorf("cannot read region %s: %w", f.path, err)
			}
			got = buf[:n]
		}
		if !bytes.Equal(got, zeros[:len(got)]) {
			return false, nil
		}
	}
	return true, nil
}

// lock sets or clears, without waiting, the lock that stands for a process's
// life. It reports false if somebody else's lock is in the way.
func (f *regionFile) lock(p processID, kind int16) (bool, error) {
	return f.lockByte(int64(processAt(p))*wordSize, kind)
}

func (f *regionFile) lockByte(offset int64, kind int16) (bool, error) {
	lock := unix.Flock_t{Type: kind, Start: offset, Len: 1}
	switch err := unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_SETLK, &lock); {
	case err == nil:
		return true, nil
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EACCES):
		return false, nil
	default:
		return false, lockError(f.path, err)
	}
}
