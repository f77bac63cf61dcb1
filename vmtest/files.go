package vmtest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// memoryFile makes a file on the kernel's own tmpfs. Unlike one in /dev/shm, it
// vanishes with its last user, and a container's small /dev/shm is no limit.
func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating %s in memory: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// procPath lets another process open f.
func procPath(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// socketPair returns connected Unix sockets. They do not block, so they have
// deadlines, and closing one ends a read.
func socketPair(kind int) (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("creating a socket pair: %w", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

func closeFiles(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
