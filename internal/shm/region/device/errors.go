package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	"github.com/xensock/xensock/internal/sys/slurm"
)

// These functions put a system call's failure on a region's file into words. Each wraps
// the errno, and gives a cure only for the errnos that the cure fits.

func openError(path string, err error) error {
	missing := errors.Is(err, fs.ErrNotExist)
	var cure string
	switch {
	case missing && strings.HasPrefix(path, "/dev/dax"):
		return shm.Explain(err, "region %s does not exist (load the module device_dax, or pass the device to this container)", path)
	case missing && strings.HasPrefix(path, "/sys/"):
		return shm.Explain(err, "region %s does not exist (xsctl region status, with no path, lists this guest's devices)", path)
	case missing:
		return shm.Explain(err, "region %s does not exist (make it with: xsctl region create %[1]s --size 64M)", path)
	case errors.Is(err, unix.EACCES):
		cure = cmp.Or(slurm.GroupCure(path),
			fmt.Sprintf("give user %d read and write access to it, with chgrp and chmod g+rw, and access to its directory", unix.Geteuid()))
	case errors.Is(err, unix.EPERM) && strings.HasPrefix(path, "/dev/dax"):
		cure = "allow this container or service to use the device"
	case errors.Is(err, unix.EROFS):
		cure = "mount it writable"
	}
	return shm.WithCure(fmt.Errorf("cannot open region %s: %w", path, err), cure)
}

func createError(path string, err error) error {
	var cure string
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		cure = "choose a directory that exists, such as /dev/shm"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		cure = "choose a directory that you can write, such as /dev/shm"
	}
	return shm.WithCure(fmt.Errorf("cannot create region %s: %w", path, err), cure)
}

func (f *File) mapError(size int64, err error) error {
	var cure string
	switch {
	case f.Mapping == shm.MappedSysfs && errors.Is(err, unix.EINVAL) && hasDriver(f.path):
		cure = "a driver has claimed it: unbind the driver, or add a device for xensock"
	case f.Mapping == shm.MappedSysfs && errors.Is(err, unix.EINVAL):
		cure = "root has it mapped write-back: run as root too, or use a region on virtio-pmem or NVDIMM, from xsctl region create --device pmem"
	case f.Mapping == shm.MappedSysfs && errors.Is(err, unix.EPERM):
		cure = "kernel lockdown forbids it: boot the guest without Secure Boot, or use a region on virtio-pmem or NVDIMM"
	case f.Mapping == shm.MappedFile && (errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL)):
		cure = "its file system cannot map it: use a file on tmpfs"
	case errors.Is(err, unix.ENOMEM):
		return shm.WithCure(fmt.Errorf("cannot map the %s of region %s: %w", bytesize.Format(size), f.path, err), memmap.LimitCure())
	}
	return shm.WithCure(fmt.Errorf("cannot map region %s: %w", f.path, err), cure)
}

// allocationError returns nil if err is nil.
func allocationError(path string, size int64, err error) error {
	noSpace := func(lack, cure string) error {
		return shm.Explain(errors.Join(shm.ErrNoSpace, err), "%v: %s for %s of region %s (%s)", shm.ErrNoSpace, lack, bytesize.Format(size), path, cure)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EFAULT): // A page fault does not tell its cause.
		return noSpace("the file system has no room", "free some space there, or put the region elsewhere")
	case errors.Is(err, unix.EDQUOT):
		return noSpace("the disk quota has no room", "raise the quota of the file's owner, or put the region elsewhere")
	case errors.Is(err, unix.ENOMEM):
		return noSpace("there is no memory", "free some, or raise the memory limit of this process's cgroup")
	}
	return fmt.Errorf("cannot allocate %s of region %s: %w", bytesize.Format(size), path, err)
}

func lockError(path string, err error) error {
	var cure string
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) {
		cure = "put it on a file system with locks, such as tmpfs"
	}
	return shm.WithCure(fmt.Errorf("cannot lock region %s: %w", path, err), cure)
}
