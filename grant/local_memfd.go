package grant

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

// createSealed returns a memfd of a fixed size, and its only writable mapping.
func createSealed(size int) (int, []byte, error) {
	fd, err := unix.MemfdCreate("xensock", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, nil, memfdError("create", size, err)
	}
	forkmark.Set(fd)
	mem, err := fillAndSeal(fd, size)
	if err != nil {
		unix.Close(fd)
		return -1, nil, err
	}
	return fd, mem, nil
}

func fillAndSeal(fd, size int) ([]byte, error) {
	// Pages that are allocated now cannot fail with SIGBUS when first touched.
	if err := fallocate(fd, 0, int64(size)); err != nil {
		return nil, memfdError("allocate", size, err)
	}
	mem, err := mapShared(fd, size, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, memfdError("map", size, err)
	}
	const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals|unix.F_SEAL_FUTURE_WRITE)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.1
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return nil, errors.Join(memfdError("seal", size, err), unix.Munmap(mem))
	}
	return mem, nil
}

// mapSealed maps a peer's memfd, unless the peer could make reading it fault.
func mapSealed(fd, size int) ([]byte, error) {
	// The seal comes first: only then does the size stay what fstat says.
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return nil, errors.New("the peer offered a file that is not sealed against shrinking")
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil || fs.Type != unix.TMPFS_MAGIC {
		return nil, errors.New("the peer offered a file that is not in ordinary memory")
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, memfdError("measure", size, err)
	}
	if st.Size != int64(size) {
		return nil, fmt.Errorf("the peer offered %d bytes, not %d", st.Size, size)
	}
	mem, err := mapShared(fd, size, unix.PROT_READ)
	if err != nil {
		return nil, memfdError("map", size, err)
	}
	return mem, nil
}

func memfdError(verb string, size int, err error) error {
	err = fmt.Errorf("cannot %s a memfd of %s: %w", verb, bytesize.Format(int64(size)), err)
	switch {
	case verb == "map" && errors.Is(err, unix.ENOMEM):
		// The memory is allocated already, so what is lacking is address space.
		return withCure(fmt.Errorf("%w: %w", ErrNoSpace, err), addressSpaceCure())
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w: %w (free some memory, or use smaller rings)", ErrNoSpace, err)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%w (raise ulimit -n)", err)
	}
	return err
}
