package redirect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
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

const kernelNeeds = "the relay needs Linux 5.14 or later, with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF"

// CheckCapabilities fails if the process lacks a capability that Load needs, and names it.
func CheckCapabilities() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	has := func(capability int) bool { return sets[capability/32].Effective&(1<<(capability%32)) != 0 }
	var lacks []string
	if !has(unix.CAP_BPF) && !has(unix.CAP_SYS_ADMIN) {
		lacks = append(lacks, "CAP_BPF")
	}
	if !has(unix.CAP_NET_ADMIN) {
		lacks = append(lacks, "CAP_NET_ADMIN")
	}
	if len(lacks) > 0 {
		return fmt.Errorf("this process lacks %s (run it as root, or grant that)", strings.Join(lacks, " and "))
	}
	return nil
}

// explain tells a feature that is missing from one that is forbidden.
func explain(feature string, err error) error {
	switch {
	case errors.Is(err, ebpf.ErrNotSupported), errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOPROTOOPT):
		return fmt.Errorf("this kernel lacks %s: %w (%s)", feature, err, kernelNeeds)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("this process may not use %s: %w (it needs CAP_BPF and CAP_NET_ADMIN outside any user namespace, and a seccomp filter that allows bpf)", feature, unix.EPERM)
	}
	return fmt.Errorf("%s: %w", feature, err)
}

// networkCookie is the number by which programs know this network namespace.
func networkCookie() (uint64, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, explain("SO_NETNS_COOKIE", err)
	}
	return cookie, nil
}
