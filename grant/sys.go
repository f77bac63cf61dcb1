package grant

import (
	"errors"

	"golang.org/x/sys/unix"
)

// mapShared maps the start of a file, for this process alone: a forked child
// would keep the pages alive after its parent's death.
func mapShared(fd, size, prot int) ([]byte, error) { return mapSharedAt(fd, 0, size, prot) }

func mapSharedAt(fd int, offset int64, size, prot int) ([]byte, error) {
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

// addressSpaceCure is the advice for ENOMEM from mmap. It is empty if no limit is set.
func addressSpaceCure() string {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return ""
	}
	return "raise ulimit -v"
}

// fallocate gives storage to part of a file, and extends the file to hold it.
func fallocate(fd int, offset, size int64) error {
	// Older kernels undo the whole call when a signal arrives, so a long one
	// might never finish.
	const step = 2 << 20
	for size > 0 {
		n := min(size, step)
		switch err := unix.Fallocate(fd, 0, offset, n); {
		case err == nil:
			offset, size = offset+n, size-n
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}
