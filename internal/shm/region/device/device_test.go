package device

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestMain(m *testing.M) {
	Main(m, map[string]func([]string) error{"no files": func([]string) error {
		Must(os.ReadFile("/proc/self/stat")) // This has Go's runtime open its own descriptors.
		return SayOK(WithLimit(unix.RLIMIT_NOFILE, 0, func() error {
			return CheckAdvice(Second(daxSize("/dev/dax0.0", &unix.Stat_t{Mode: unix.S_IFCHR})), unix.EMFILE, "")
		}))
	}})
}

func TestExhaustedProcessIsToldSo(t *testing.T) { WantOK(t, "no files") }

func TestAMissingFileInSysfsIsNoFailure(t *testing.T) {
	var s sysfs
	s.note(unix.ENOENT)
	if s != (sysfs{}) {
		t.Errorf("a missing file counts as a failure: %+v", s)
	}
}

func TestAdviceFitsTheErrno(t *testing.T) {
	type cures map[unix.Errno]string
	opening := func(path string) func(error) error {
		return func(err error) error { return openError(path, err) }
	}
	mapping := func(path string, m shm.Mapping) func(error) error {
		return func(err error) error { return (&File{path: path, Mapping: m}).mapError(1<<20, err) }
	}
	claimed := FakeDevice(t, filepath.Join(t.TempDir(), "device"), "driver")
	noMemory := memmap.LimitCure()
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
		"map a file":  {mapping("r", shm.MappedFile), cures{unix.ENODEV: "tmpfs", unix.EINVAL: "tmpfs", unix.ENOMEM: noMemory}},
		"map DAX":     {mapping("r", shm.MappedDAX), cures{unix.ENOMEM: noMemory}},
		"map ivshmem": {mapping("r", shm.MappedSysfs), cures{unix.EINVAL: "run as root", unix.EPERM: "lockdown", unix.ENOMEM: noMemory}},
		"map a driver's ivshmem": {mapping(claimed, shm.MappedSysfs),
			cures{unix.EINVAL: "unbind", unix.EPERM: "lockdown", unix.ENOMEM: noMemory}},
		"allocate": {func(err error) error { return allocationError("r", shm.PageSize, err) },
			cures{unix.ENOSPC: "free some space", unix.EDQUOT: "quota", unix.ENOMEM: "memory limit"}},
		"lock": {func(err error) error { return lockError("r", err) }, cures{unix.EINVAL: "with locks", unix.EOPNOTSUPP: "with locks"}},
	} {
		CheckCures(t, name, c.explain, c.cures)
	}
}

func TestOnlyOurDAXDevicesAreListed(t *testing.T) {
	const ours = "78656e73-6f63-6b20-7265-67696f6e2031"
	bus, devices := t.TempDir(), t.TempDir()
	for name, d := range map[string]struct{ slot, uuid string }{
		"dax0.0": {"11.0", ours}, "dax1.0": {"10.0", ours}, "dax2.0": {"09.0", "6f1c0a52-93be-4d07-8a41-2c5e7b90d3f8"},
	} {
		WriteFiles(t, filepath.Join(devices, d.slot), map[string]string{"uuid": d.uuid, name + "/size": "0"})
		Check(t, os.Symlink(filepath.Join(devices, d.slot, name), filepath.Join(bus, name)))
	}
	if got := new(sysfs).daxDevices(bus); !slices.Equal(got, []string{"/dev/dax1.0", "/dev/dax0.0"}) {
		t.Errorf("got %q", got)
	}
}

func TestWhichBARsGoThroughDevMem(t *testing.T) {
	const high = "0x0000000100000000 0x00000001000fffff 0x000000000014220c"
	for i, c := range []struct {
		kind, bar string
		want      bool
	}{
		{"blank", high, true},
		{"driver", high, false},
		{"network", high, false},
		{"blank", "0x00000000fe000000 0x00000000fe0fffff 0x000000000014220c", false},
		{"blank", "0x0000000100000000 0x00000001001fffff 0x000000000014220c", false},
		{"blank", "0x0000000100000000 0x00000001000fffff 0x000000002014220c", false},
		{"blank", "", false},
	} {
		dir := filepath.Join(t.TempDir(), "device")
		resource := FakeDevice(t, dir, c.kind)
		WriteFiles(t, dir, map[string]string{"resource": "0x0 0x0 0x0\n0x0 0x0 0x0\n" + c.bar})
		if address, ok := new(sysfs).highBAR(resource, 1<<20); ok != c.want || ok && address != 4<<30 {
			t.Errorf("case %d: got %#x, %v", i, address, ok)
		}
	}
	const intel, amd = "cpu:type:x86,ven0000fam0006", "cpu:type:x86,ven0002fam0019"
	private, shared := &unix.Stat_t{Mode: 0o600}, &unix.Stat_t{Mode: 0o660}
	if !leaveToSysfs(shared, intel) || leaveToSysfs(private, intel) || leaveToSysfs(shared, amd) {
		t.Error("root must give way exactly where others could use the file")
	}
}

func TestWhatCountsAsSlow(t *testing.T) {
	for name, c := range map[string]struct {
		speed, ordinary int64
		slow            bool
	}{
		"uncached":             {80e6, 15000e6, true},
		"uncached, slow clock": {70e6, 400e6, true},
		"cached":               {2000e6, 15000e6, false},
		"emulated":             {100e6, 150e6, false},
		"not timed":            {0, 0, false},
	} {
		if err := (shm.Memory{Mapping: shm.MappedSysfs, Speed: c.speed, Ordinary: c.ordinary}).Check(); (err != nil) != c.slow {
			t.Errorf("%s: %v", name, err)
		} else if c.slow {
			WantError(t, err, nil, "too slow to beat TCP", "--device pmem")
		}
	}
}

func TestOnlyLastingSlownessCounts(t *testing.T) {
	shared := make([]atomic.Uint64, timedWords)
	for slowPasses, want := range map[int]bool{timedPasses: true, timedPasses - 2: false} {
		passes := 0
		var m shm.Memory
		m.Speed, m.Ordinary = bestSpeeds(shared, func(words []atomic.Uint64) time.Duration {
			if &words[0] == &shared[0] {
				passes++
				if passes <= slowPasses {
					return time.Millisecond
				}
			}
			return timeRead(words)
		})
		if (m.Check() != nil) != want {
			t.Errorf("%d slow passes: %+v", slowPasses, m)
		}
	}
}

func TestOnlyAClearNoTurnsMovableOff(t *testing.T) {
	for value, want := range map[string]bool{"": false, " ": false, "0": false, "No\r": false, "1": true, "1\r": true, "True": true, "ys": true} {
		if meansMovable(value) != want {
			t.Errorf("%q is not taken for %v", value, want)
		}
	}
}
