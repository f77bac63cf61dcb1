package region

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/internal/sys/machine"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func pmemFile(t *testing.T, size int64) string {
	path := filepath.Join(t.TempDir(), "region")
	_, err := Create(device.Pmem, path, size, 0o600)
	Check(t, err)
	return path
}

func TestPmemContract(t *testing.T) {
	Contract(t, func(t *testing.T) (a, b shm.Backend) {
		path := pmemFile(t, 8<<20)
		before := Contents(t, path)[:2<<20]
		t.Cleanup(func() {
			if !bytes.Equal(Contents(t, path)[:2<<20], before) {
				t.Error("the preamble was changed")
			}
		})
		return Opened(t)(This().Open(path)), Opened(t)(This().Open(path))
	})
}

func TestPmemFormat(t *testing.T) {
	path := pmemFile(t, 8<<20)
	data := Contents(t, path)
	const want = "4e5644494d4d5f4441585f494e464f00" + "78656e736f636b20726567696f6e2031" + "00000000000000000000000000000000" +
		"00000000010004000000200000000000" + "00060000000000000100000000000000" + "00000000000020000010000040000000" + "34f5f705a84c11c3"
	if got := hex.EncodeToString(slices.Concat(data[0x1000:0x1060], data[0x1ff8:0x2000])); got != want {
		t.Errorf("the info block is\n%s, want\n%s", got, want)
	}
	var st unix.Stat_t
	Check(t, unix.Stat(path, &st))
	if !bytes.HasPrefix(data[2<<20:], []byte("xensock\x01")) || st.Blocks*512 < 8<<20 {
		t.Errorf("no region at 2 MiB, or only %d blocks", st.Blocks)
	}
	rules, err := os.ReadFile("../../../dist/60-xensock.rules")
	Check(t, err)
	if !bytes.Contains(rules, []byte(machine.FormatUUID([16]byte(data[0x1010:])))) {
		t.Error("the udev rule has another UUID")
	}

	r := openAs(t, testGuest(1, 0), path)
	Offer(t, r, r, shm.PageSize)
	if s := inspect(t, host, path); s.Device != device.Pmem || s.Size != 8<<20 || s.Space.Total >= 6<<20 || reclaim(t, path, 1) != shm.PageSize {
		t.Errorf("%+v", s)
	}
}

func TestCreatingForPmem(t *testing.T) {
	interrupted := RegionFile(t, 0)
	WriteAt(t, interrupted, daxinfo.At, daxinfo.Block(4<<20))
	for _, path := range []string{RegionFile(t, 0), RegionFile(t, 4<<20), interrupted} {
		for _, want := range []bool{true, false} {
			if created, err := Create(device.Pmem, path, 4<<20, 0o600); created != want || err != nil || inspect(t, host, path).Device != device.Pmem {
				t.Fatalf("created: %v, %v; want %v", created, err, want)
			}
		}
		_, err := Create(device.Ivshmem, path, 4<<20, 0o600)
		WantError(t, err, nil, "for pmem, not ivshmem")
	}

	plain, foreign := RegionFile(t, 4<<20), RegionFile(t, 4<<20)
	openAs(t, testGuest(1, 0), plain)
	WriteAt(t, foreign, 1<<20, []byte("theirs"))
	for _, path := range []string{plain, foreign} {
		before := Contents(t, path)
		_, err := Create(device.Pmem, path, 4<<20, 0o600)
		WantError(t, err, nil, "left alone")
		if !bytes.Equal(Contents(t, path), before) {
			t.Errorf("the file was changed: %v", err)
		}
	}
	_, err := Create(device.Pmem, RegionFile(t, 0), 2<<20, 0o600)
	WantError(t, err, nil, "the least is 4 MiB")
}

func TestSeveralRegions(t *testing.T) {
	for devices, want := range map[string][]int{
		"region blank foreign region": {0, 3},
		"blank blank":                 {0},
		"later region":                {1},
	} {
		g := testGuest(1, 0)
		g.devices.PCI = t.TempDir()
		var paths, got, wanted []string
		for i, kind := range bytes.Fields([]byte(devices)) {
			paths = append(paths, fakeDevice(t, filepath.Join(g.devices.PCI, fmt.Sprint(i)), string(kind)))
		}
		// The last of them is attached twice.
		twice := fakeDevice(t, filepath.Join(g.devices.PCI, "9"), "blank")
		Check(t, os.Remove(twice))
		Check(t, os.Link(paths[len(paths)-1], twice))

		all, err := g.OpenAll("", Share{})
		for _, b := range all {
			got = append(got, b.Memory().Path)
			Opened(t)(b, nil)
		}
		for _, i := range want {
			wanted = append(wanted, paths[i])
		}
		if !slices.Equal(got, wanted) || (err != nil) != (devices == "later region") {
			t.Errorf("%s: got %q, %v", devices, got, err)
		}
	}
}

func TestShare(t *testing.T) {
	path := RegionFile(t, 1<<20)
	all, err := This().OpenAll(path, Share{8 * shm.PageSize, "raise region_share"})
	Check(t, err)
	capped, other := Opened(t)(all[0], nil), Opened(t)(This().Open(path))
	SharePages(t, other, capped, 16*shm.PageSize) // what it maps is the other's
	first, _ := Offer(t, capped, other, 6*shm.PageSize)
	if s := capped.Space(); s != (shm.Space{Free: 2 * shm.PageSize, Total: 8 * shm.PageSize}) {
		t.Errorf("%+v", s)
	}
	_, _, err = capped.Offer(other.Identity(), 3*shm.PageSize)
	WantError(t, err, shm.ErrNoSpace, "has 24 KiB", "share of 32 KiB", "region_share")
	Check(t, first.Close())
	second, _ := Offer(t, capped, other, 8*shm.PageSize)
	Check(t, second.Close())

	Offer(t, other, other, 160*shm.PageSize)
	if s := capped.Space(); s.Free == 0 || s.Free > s.Total/4 {
		t.Errorf("with under a quarter of the region free: %+v", s)
	}
}

func TestBusyCPUIsNotSlowMemory(t *testing.T) {
	r := openAs(t, testGuest(1, 0), RegionFile(t, 1<<20))
	crowd := 4 * runtime.NumCPU()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(crowd))
	var all sync.WaitGroup
	var slow atomic.Pointer[shm.Memory]
	for range crowd {
		all.Go(func() {
			for began := time.Now(); time.Since(began) < 300*time.Millisecond; {
				if m := r.file.Measure(); m.Speed == 0 || m.Check() != nil {
					slow.Store(&m)
				}
			}
		})
	}
	all.Wait()
	if slow.Load() != nil {
		t.Errorf("%+v", slow.Load())
	}
}

func BenchmarkMeasure(b *testing.B) {
	r := openAs(b, testGuest(1, 0), RegionFile(b, 1<<20))
	for b.Loop() {
		r.file.Measure()
	}
}
func TestPmemWithoutDAXIsExplained(t *testing.T) {
	g := testGuest(1, 0)
	g.devices.PCI = t.TempDir()
	WriteFiles(t, g.devices.PCI, map[string]string{"0000:00:10.0/vendor": "0x1af4", "0000:00:10.0/device": "0x105b"})
	_, err := g.Open("")
	WantError(t, err, shm.ErrAbsent, "--device pmem", "dax_pmem")
}

func TestUnreadableSysfsIsNotAMissingDevice(t *testing.T) {
	if os.Geteuid() == 0 {
		return // root reads everything
	}
	g := testGuest(1, 0)
	g.devices.PCI = t.TempDir()
	Check(t, os.Chmod(g.devices.PCI, 0o300))
	_, err := g.Open("")
	Check(t, os.Chmod(g.devices.PCI, 0o700), CheckAdvice(err, unix.EACCES, ""))
	WantError(t, err, shm.ErrAbsent)
}

func noFilesChild(args []string) error {
	g := testGuest(1, 0)
	g.devices.PCI = args[0]
	// This shows that the device is there, and has Go's runtime open its own descriptors.
	if _, err := g.Open(""); err != nil {
		return err
	}
	return SayOK(WithLimit(unix.RLIMIT_NOFILE, 0, func() error {
		_, findErr := g.OpenAll("", Share{})
		if errors.Is(findErr, shm.ErrAbsent) {
			return findErr
		}
		return errors.Join(
			CheckAdvice(findErr, unix.EMFILE, ""),
			CheckAdvice(Second(g.Open(args[1])), unix.EMFILE, ""),
			CheckAdvice(Second(Create(device.Ivshmem, args[2], 1<<20, 0o600)), unix.EMFILE, ""))
	}))
}

func TestExhaustedProcessIsToldSo(t *testing.T) {
	devices := t.TempDir()
	fakeDevice(t, filepath.Join(devices, "0000:00:01.0"), "region")
	WantOK(t, "no files", devices, RegionFile(t, 1<<20), filepath.Join(t.TempDir(), "new"))
	WantOK(t, "no memory", RegionFile(t, layout.MaxSize))
}

func noAddressSpaceChild(args []string) error {
	return SayOK(WithSpareAddresses(layout.MaxSize/2, func() error {
		return CheckAdvice(Second(testGuest(1, 0).Open(args[0])), unix.ENOMEM, "ulimit -v")
	}))
}
