// Package memmap allocates and maps the files through which processes share memory.
package memmap

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Shared maps part of a file for this process alone, because a forked child would
// keep the pages alive after its parent's death.
func Shared(fd int, offset int64, size, prot int) ([]byte, error) {
	mem, err := unix.Mmap(fd, offset, size, prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	// Neither piece of advice is needed for correctness. The second keeps a
	// region of gigabytes out of every core file.
	_ = unix.Madvise(mem, unix.MADV_DONTFORK)
	_ = unix.Madvise(mem, unix.MADV_DONTDUMP)
	return mem, nil
}

// LimitCure is the advice for ENOMEM from mmap. It is empty if no limit is set.
func LimitCure() string {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return ""
	}
	return "raise ulimit -v"
}

// Allocate gives storage to part of a file, and extends the file to hold it.
func Allocate(fd int, offset, size int64) error {
	// Older kernels undo the whole call when a signal arrives, so a long one
	// might never finish.
	const step = 2 << 20
	for size > 0 {
		n := min(size, step)
		err := unix.Fallocate(fd, 0, offset, n)
		if err == nil {
			offset += n
			size -= n
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}

// Words returns mem, which starts at a page boundary, as words. Both supported
// architectures are little-endian, as the shared formats are.
func Words(mem []byte) []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/8)
}
