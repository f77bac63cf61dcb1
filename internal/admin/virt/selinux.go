package virt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// regionContext is the label of the shared memory that QEMU creates for itself. It has no
// category, so every guest may open it.
const regionContext = "system_u:object_r:svirt_tmpfs_t:s0"

// An seLinux is the directory on which selinuxfs is mounted.
type seLinux string

const hostSELinux seLinux = "/sys/fs/selinux"

func (s seLinux) path(names ...string) string {
	return filepath.Join(string(s), filepath.Join(names...))
}

// label gives a file the context of regions, where SELinux is on and its policy has that.
func (s seLinux) label(file *os.File) error {
	_, err := askKernel(s.path("context"), regionContext)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	if err := unix.Fsetxattr(int(file.Fd()), "security.selinux", []byte(regionContext), 0); err != nil {
		return fmt.Errorf("cannot give %s the SELinux label %s: %w (run xsctl as root, and unconfined)", file.Name(), regionContext, err)
	}
	return nil
}

// admits fails if the policy is enforced, and keeps a process with a context from using regions.
func (s seLinux) admits(context string) error {
	enforced, err := s.number("enforce")
	if err == nil && enforced == 0 {
		return nil
	}
	var denied []string
	if err == nil {
		denied, err = s.denied(context, "open", "read", "write", "getattr", "lock", "map")
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether SELinux lets %s open a file labelled %s: %w (install a policy that has libvirt's types)", context, regionContext, err)
	}
	if len(denied) == 0 {
		return nil
	}
	kind := strings.Split(context, ":")[2] // the kernel has accepted the context
	return fmt.Errorf(`SELinux would keep QEMU from using a region (save the line "(allow %s svirt_tmpfs_t (file (%s)))" as xensock.cil, and run semodule -i xensock.cil)`,
		kind, strings.Join(denied, " "))
}

// denied returns those of some permissions that a context lacks for a region's file.
func (s seLinux) denied(context string, permissions ...string) (denied []string, err error) {
	class, err := s.number("class/file/index")
	if err != nil {
		return nil, err
	}
	answer, err := askKernel(s.path("access"), fmt.Sprint(context, " ", regionContext, " ", class))
	if err != nil {
		return nil, err
	}
	const permissive = 1
	var allowed, unused, flags uint32
	_, err = fmt.Sscanf(answer, "%x %x %x %x %d %x", &allowed, &unused, &unused, &unused, &unused, &flags)
	if err != nil || flags&permissive != 0 {
		return nil, err
	}
	for _, permission := range permissions {
		position, err := s.number("class/file/perms", permission) // from 1
		if err != nil {
			return nil, err
		}
		if allowed&(1<<(position-1)) == 0 {
			denied = append(denied, permission)
		}
	}
	return denied, nil
}

func (s seLinux) number(names ...string) (uint64, error) {
	text, err := os.ReadFile(s.path(names...))
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 16)
}
