package grant

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// checkAdvice returns an error unless err wraps errno and ends in advice that contains
// cure. If cure is empty, there must be no advice.
func checkAdvice(err error, errno unix.Errno, cure string) error {
	_, advice, _ := strings.Cut(fmt.Sprint(err), " (")
	if !errors.Is(err, errno) || !strings.Contains(advice, cure) || cure == "" && advice != "" {
		return fmt.Errorf("got %q, want %q with the cure %q", fmt.Sprint(err), errno.Error(), cure)
	}
	return nil
}

func TestAdviceFitsTheErrno(t *testing.T) {
	type cures map[unix.Errno]string
	opening := func(path string) func(error) error {
		return func(err error) error { return openError(path, err) }
	}
	mapping := func(path string, m Mapping) func(error) error {
		return func(err error) error { return (&regionFile{path: path, mapping: m}).mapError(1<<20, err) }
	}
	claimed := fakeDevice(t, filepath.Join(t.TempDir(), "device"), "driver")
	noMemory := addressSpaceCure()
	for name, c := range map[string]struct {
		explain func(error) error
		cures   cures // any other errno must get none
	}{
		"open a file": {opening("/dev/shm/r"), cures{unix.ENOENT: "region create", unix.EACCES: "chmod", unix.EROFS: "mount"}},
		"open ivshmem": {opening("/sys/bus/pci/devices/0/resource2"),
			cures{unix.ENOENT: "lists this guest's devices", unix.EACCES: "chmod", unix.EROFS: "mount"}},
		"open DAX": {opening("/dev/dax0.0"),
			cures{unix.ENOENT: "load the module", unix.EACCES: "chmod", unix.EPERM: "allow this container", unix.EROFS: "mount"}},
		"create": {func(err error) error { return createError("r", err) },
			cures{unix.ENOENT: "exists", unix.ENOTDIR: "exists", unix.EACCES: "can write", unix.EPERM: "can write", unix.EROFS: "can write"}},
		"map a file":  {mapping("r", MappedFile), cures{unix.ENODEV: "tmpfs", unix.EINVAL: "tmpfs", unix.ENOMEM: noMemory}},
		"map DAX":     {mapping("r", MappedDAX), cures{unix.ENOMEM: noMemory}},
		"map ivshmem": {mapping("r", MappedSysfs), cures{unix.EINVAL: "run as root", unix.EPERM: "lockdown", unix.ENOMEM: noMemory}},
		"map a driver's ivshmem": {mapping(claimed, MappedSysfs),
			cures{unix.EINVAL: "unbind", unix.EPERM: "lockdown", unix.ENOMEM: noMemory}},
		"allocate": {func(err error) error { return allocationError("r", PageSize, err) },
			cures{unix.ENOSPC: "free some space", unix.EDQUOT: "quota", unix.ENOMEM: "memory limit"}},
		"lock": {func(err error) error { return lockError("r", err) }, cures{unix.EINVAL: "with locks", unix.EOPNOTSUPP: "with locks"}},
		"allocate a memfd": {func(err error) error { return memfdError("allocate", PageSize, err) },
			cures{unix.ENOMEM: "free some memory", unix.ENOSPC: "free some memory", unix.EMFILE: "ulimit -n"}},
		"map grants": {func(err error) error { return xenMapError(1, 1, err) }, cures{unix.EINVAL: "max_maptrack_frames"}},
	} {
		for _, errno := range []unix.Errno{
			unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.EPERM, unix.EROFS, unix.EMFILE, unix.ENFILE, unix.ENOMEM,
			unix.ENOSPC, unix.EDQUOT, unix.EINVAL, unix.ENODEV, unix.ENOLCK, unix.EOPNOTSUPP, unix.EAGAIN, unix.EIO,
		} {
			if err := checkAdvice(c.explain(errno), errno, c.cures[errno]); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestUnreadableSysfsIsNotAMissingDevice(t *testing.T) {
	var s sysfs
	s.note(unix.ENOENT)
	if s != (sysfs{}) {
		t.Errorf("a missing file counts as a failure: %+v", s)
	}
	if os.Geteuid() == 0 {
		return // root reads everything
	}
	g := testGuest(1, 0)
	g.pciDevices = t.TempDir()
	Check(t, os.Chmod(g.pciDevices, 0o300))
	_, err := g.open("")
	Check(t, os.Chmod(g.pciDevices, 0o700), checkAdvice(err, unix.EACCES, ""))
	wantError(t, err, ErrAbsent)
}

func TestExhaustedProcessIsToldSo(t *testing.T) {
	devices := t.TempDir()
	fakeDevice(t, filepath.Join(devices, "0000:00:01.0"), "region")
	for part, args := range map[string][]string{
		"no files":  {devices, RegionFile(t, 1<<20), filepath.Join(t.TempDir(), "new")},
		"no memory": {RegionFile(t, maxRegionSize)},
	} {
		c := startChild(t, part, 0, args...)
		if line := c.line(); line != "ok" {
			t.Errorf("%s: %s\n%s", part, line, c.kill())
		}
	}
}

// withLimit lowers one of the process's limits for a while.
func withLimit(resource int, limit uint64, do func() error) error {
	var before unix.Rlimit
	if err := unix.Getrlimit(resource, &before); err != nil {
		return err
	}
	if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: before.Max}); err != nil {
		return err
	}
	return errors.Join(do(), unix.Setrlimit(resource, &before))
}

func sayOK(err error) error {
	if err == nil {
		fmt.Println("ok")
	}
	return err
}

func noFilesChild(args []string) error {
	g := testGuest(1, 0)
	g.pciDevices = args[0]
	// This shows that the device is there, and has Go's runtime open its own descriptors.
	if _, err := g.open(""); err != nil {
		return err
	}
	return sayOK(withLimit(unix.RLIMIT_NOFILE, 0, func() error {
		_, findErr := g.openAll("", 0)
		if errors.Is(findErr, ErrAbsent) {
			return findErr
		}
		return errors.Join(
			checkAdvice(findErr, unix.EMFILE, ""),
			checkAdvice(Second(g.open(args[1])), unix.EMFILE, ""),
			checkAdvice(Second(daxSize("/dev/dax0.0", &unix.Stat_t{Mode: unix.S_IFCHR})), unix.EMFILE, ""),
			checkAdvice(Second(CreateRegion(args[2], 1<<20, 0o600)), unix.EMFILE, ""),
			checkAdvice(withheldError(), unix.EMFILE, "ulimit -n"))
	}))
}

func noAddressSpaceChild(args []string) error {
	var pages uint64
	if _, err := fmt.Sscan(string(Must(os.ReadFile("/proc/self/statm"))), &pages); err != nil {
		return err
	}
	inUse := pages * uint64(os.Getpagesize())
	return sayOK(withLimit(unix.RLIMIT_AS, inUse+maxRegionSize/2, func() error {
		return errors.Join(
			checkAdvice(Second(testGuest(1, 0).open(args[0])), unix.ENOMEM, "ulimit -v"),
			checkAdvice(memfdError("map", PageSize, unix.ENOMEM), unix.ENOMEM, "ulimit -v"))
	}))
}
