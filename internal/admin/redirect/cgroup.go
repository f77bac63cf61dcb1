package redirect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// Root returns where cgroup v2 is mounted.
func Root() (string, error) {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if fd, err := openCgroup(dir); err == nil {
			return dir, unix.Close(fd)
		}
	}
	return "", errors.New("cgroup v2 is not mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified (run: mount -t cgroup2 none /sys/fs/cgroup)")
}

func openCgroup(dir string) (int, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "opening the cgroup", Path: dir, Err: err}
	}
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fd, &stat); err != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
		unix.Close(fd)
		return -1, fmt.Errorf("%s is not a directory of cgroup v2", dir)
	}
	return fd, nil
}

// RunCgroup returns the cgroup of the commands of "xsctl run", and makes it if need be.
func RunCgroup(root string) (string, error) {
	dir := filepath.Join(root, "xensock")
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", advice.For(fmt.Errorf("cannot make a cgroup: %w", err), "run as root", fs.ErrPermission)
	}
	return dir, nil
}

// Enter moves this process into a cgroup.
func Enter(cgroup string) error {
	if err := os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte("0"), 0); err != nil {
		return advice.For(fmt.Errorf("cannot enter a cgroup: %w", err), "run as root", fs.ErrPermission)
	}
	return nil
}
