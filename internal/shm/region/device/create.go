package device

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// Preamble is the part of the file that comes before the region.
func (f *File) Preamble() int64 {
	if f.Type == Pmem {
		return daxinfo.Preamble
	}
	return 0
}

func writeInfoBlock(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return openError(path, err)
	}
	defer file.Close()
	_, err = file.WriteAt(daxinfo.Block(size), daxinfo.At)
	return allocationError(path, size, err)
}

// typeOf says which device a plain file was made for.
func typeOf(fd int) Type {
	var start [layout.WordSize]byte
	var mark [len(daxinfo.Mark)]byte
	// What cannot be read stays zero, and the next read says why.
	_, _ = unix.Pread(fd, start[:], 0)
	if start != [layout.WordSize]byte{} {
		return Ivshmem
	}
	_, _ = unix.Pread(fd, mark[:], daxinfo.At)
	if string(mark[:]) == daxinfo.Mark {
		return Pmem
	}
	return Ivshmem
}

// Create makes path a file for a device, with all its memory allocated, and has
// format make a region in it. It reports false if it was a region already.
func Create(device Type, path string, size int64, mode fs.FileMode, format func(*File) error) (created bool, err error) {
	device, err = ParseType(string(device))
	if err != nil {
		return false, err
	}
	if err := checkRegionSize(device, size); err != nil {
		return false, err
	}
	device = device.FileType()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return prepareRegion(device, path, size, format)
	} else if err != nil {
		return false, createError(path, errors.Unwrap(err))
	}
	err = errors.Join(file.Chmod(mode), file.Close())
	if err == nil {
		_, err = prepareRegion(device, path, size, format)
	}
	// If somebody else has formatted the file meanwhile, it is theirs now.
	if err != nil && !HasMagic(path) {
		err = errors.Join(err, os.Remove(path))
	}
	return err == nil, err
}

func checkRegionSize(device Type, size int64) error {
	switch {
	case device.FileType() == Pmem && size < daxinfo.MinSize:
		return fmt.Errorf("a region for %s cannot have %s: the least is %s", device, bytesize.Format(size), bytesize.Format(daxinfo.MinSize))
	case size > layout.MaxSize:
		return fmt.Errorf("a region cannot have %s: the most is %s", bytesize.Format(size), bytesize.Format(layout.MaxSize))
	case size < layout.MinSize:
		return fmt.Errorf("a region cannot have %s: the least is %s", bytesize.Format(size), bytesize.Format(layout.MinSize))
	case size&(size-1) != 0:
		return fmt.Errorf("a region cannot have %s: QEMU needs a power of two, and the next is %s", bytesize.Format(size), bytesize.Format(1<<bits.Len64(uint64(size))))
	}
	return nil
}

func prepareRegion(device Type, path string, size int64, format func(*File) error) (formatted bool, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil, !info.Mode().IsRegular(): // Probe says what is wrong.
	case info.Size() == 0, device == Pmem && info.Size() == daxinfo.End && madeFor(path) == Pmem:
		// The block comes first, so that nobody takes the file for a blank ivshmem one.
		if device == Pmem {
			if err := writeInfoBlock(path, size); err != nil {
				return false, err
			}
		}
		if err := extend(path, size); err != nil {
			return false, err
		}
	case info.Size() != size:
		return false, fmt.Errorf("%s already exists with %s, not %s, and was left alone (choose another path, or delete it once nothing uses it)",
			path, bytesize.Format(info.Size()), bytesize.Format(size))
	}
	f, blank, err := Probe(path, true)
	if err != nil {
		return false, err
	}
	if f.Type != device {
		if err := f.Close(); err != nil {
			return false, err
		}
		if !blank || device != Pmem {
			return false, fmt.Errorf("%s is already a region for %s, not %s, and was left alone (choose another path, or delete it once nothing uses it)", path, f.Type, device)
		}
		if err := writeInfoBlock(path, size); err != nil {
			return false, err
		}
		if f, blank, err = Probe(path, true); err != nil {
			return false, err
		}
	}
	err = f.Guard(func() error {
		if err := f.Reserve(-f.start, size); err != nil {
			return err
		}
		return format(f)
	})
	return blank, errors.Join(err, f.Close())
}

func madeFor(path string) Type {
	file, err := os.Open(path)
	if err != nil {
		return Ivshmem
	}
	defer file.Close()
	return typeOf(int(file.Fd()))
}

// extend gives an empty file its size in one step, so that nobody formats it
// half grown.
func extend(path string, size int64) error {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return openError(path, err)
	}
	defer unix.Close(fd)
	// Unlike ftruncate, this cannot shrink a file that a rival has just made larger.
	err = memmap.Allocate(fd, size-1, 1)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = unix.Ftruncate(fd, size)
	}
	return allocationError(path, size, err)
}
