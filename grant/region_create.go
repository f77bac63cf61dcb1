package grant

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/daxinfo"
)

// CreateRegion makes path a region of size bytes, and reports false if it was
// one already. A new file gets exactly the given mode. An existing file keeps
// its own, and is written only if it is empty, or all zeros and of that size.
//
// All of the file's memory is allocated, since a guest cannot do that for
// itself, and QEMU dies if it touches a page that the host cannot supply.
func CreateRegion(path string, size int64, mode fs.FileMode) (created bool, err error) {
	return CreateRegionFor(Ivshmem, path, size, mode)
}

// CreateRegionFor is [CreateRegion] for either device. The size is the file's,
// and so the one to give QEMU. For [Pmem] it is at least 4 MiB, of which the
// first 2 MiB make a stock guest kernel present the rest as /dev/daxN.M.
func CreateRegionFor(device Device, path string, size int64, mode fs.FileMode) (created bool, err error) {
	if _, err := ParseDevice(string(device)); err != nil {
		return false, err
	}
	if device == Pmem && size < daxinfo.MinSize {
		return false, fmt.Errorf("a region for pmem cannot have %s: the least is %s", bytesize.Format(size), bytesize.Format(daxinfo.MinSize))
	}
	if err := checkRegionSize(size); err != nil {
		return false, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return prepareRegion(device, path, size)
	} else if err != nil {
		return false, createError(path, errors.Unwrap(err))
	}
	if err = errors.Join(file.Chmod(mode), file.Close()); err == nil {
		_, err = prepareRegion(device, path, size)
	}
	// If somebody else has formatted the file meanwhile, it is theirs now.
	if err != nil && !hasMagic(path) {
		err = errors.Join(err, os.Remove(path))
	}
	return err == nil, err
}

func checkRegionSize(size int64) error {
	switch {
	case size > maxRegionSize:
		return fmt.Errorf("a region cannot have %s: the most is %s", bytesize.Format(size), bytesize.Format(maxRegionSize))
	case size < minRegionSize:
		return fmt.Errorf("a region cannot have %s: the least is %s", bytesize.Format(size), bytesize.Format(minRegionSize))
	case size&(size-1) != 0:
		return fmt.Errorf("a region cannot have %s: QEMU needs a power of two, and the next is %s", bytesize.Format(size), bytesize.Format(1<<bits.Len64(uint64(size))))
	}
	return nil
}

func prepareRegion(device Device, path string, size int64) (formatted bool, err error) {
	switch info, err := os.Stat(path); {
	case err != nil, !info.Mode().IsRegular(): // probeRegion explains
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
	f, blank, err := probeRegion(path, true)
	if err != nil {
		return false, err
	}
	if f.made != device {
		if err := f.close(); err != nil {
			return false, err
		}
		if !blank || device != Pmem {
			return false, fmt.Errorf("%s is already a region for %s, not %s, and was left alone (choose another path, or delete it once nothing uses it)", path, f.made, device)
		}
		if err := writeInfoBlock(path, size); err != nil {
			return false, err
		}
		if f, blank, err = probeRegion(path, true); err != nil {
			return false, err
		}
	}
	err = f.guard(func() error {
		if err := f.reserve(-f.start, size); err != nil {
			return err
		}
		_, err := f.format()
		return err
	})
	return blank, errors.Join(err, f.close())
}

func madeFor(path string) Device {
	file, err := os.Open(path)
	if err != nil {
		return Ivshmem
	}
	defer file.Close()
	return deviceOf(int(file.Fd()))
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
	err = fallocate(fd, size-1, 1)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = unix.Ftruncate(fd, size)
	}
	return allocationError(path, size, err)
}
