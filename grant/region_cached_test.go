package grant

import (
	"bytes"
	"encoding/hex"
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

	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/sys/machine"
	. "github.com/xensock/xensock/internal/testkit"
)

func pmemFile(t *testing.T, size int64) string {
	path := filepath.Join(t.TempDir(), "region")
	_, err := CreateRegionFor(Pmem, path, size, 0o600)
	Check(t, err)
	return path
}

func TestPmemContract(t *testing.T) {
	testContract(t, func(t *testing.T) (a, b Backend) {
		path := pmemFile(t, 8<<20)
		before := contents(t, path)[:2<<20]
		t.Cleanup(func() {
			if !bytes.Equal(contents(t, path)[:2<<20], before) {
				t.Error("the preamble was changed")
			}
		})
		return opened(t)(OpenRegion(path)), opened(t)(OpenRegion(path))
	})
}

func TestPmemFormat(t *testing.T) {
	path := pmemFile(t, 8<<20)
	data := contents(t, path)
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
	rules, err := os.ReadFile("../dist/60-xensock.rules")
	Check(t, err)
	if !bytes.Contains(rules, []byte(machine.FormatUUID([16]byte(data[0x1010:])))) {
		t.Error("the udev rule has another UUID")
	}

	r := openAs(t, testGuest(1, 0), path)
	offer(t, r, r, PageSize)
	if s := inspect(t, host, path); s.Device != Pmem || s.Size != 8<<20 || s.Space.Total >= 6<<20 || reclaim(t, path, 1) != PageSize {
		t.Errorf("%+v", s)
	}
}

func TestCreatingForPmem(t *testing.T) {
	interrupted := RegionFile(t, 0)
	Check(t, writeInfoBlock(interrupted, 4<<20))
	for _, path := range []string{RegionFile(t, 0), RegionFile(t, 4<<20), interrupted} {
		for _, want := range []bool{true, false} {
			if created, err := CreateRegionFor(Pmem, path, 4<<20, 0o600); created != want || err != nil || inspect(t, host, path).Device != Pmem {
				t.Fatalf("created: %v, %v; want %v", created, err, want)
			}
		}
		_, err := CreateRegion(path, 4<<20, 0o600)
		wantError(t, err, nil, "for pmem, not ivshmem")
	}

	plain, foreign := RegionFile(t, 4<<20), RegionFile(t, 4<<20)
	openAs(t, testGuest(1, 0), plain)
	writeAt(t, foreign, 1<<20, []byte("theirs"))
	for _, path := range []string{plain, foreign} {
		before := contents(t, path)
		_, err := CreateRegionFor(Pmem, path, 4<<20, 0o600)
		wantError(t, err, nil, "left alone")
		if !bytes.Equal(contents(t, path), before) {
			t.Errorf("the file was changed: %v", err)
		}
	}
	_, err := CreateRegionFor(Pmem, RegionFile(t, 0), 2<<20, 0o600)
	wantError(t, err, nil, "the least is 4 MiB")
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		Check(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
}

func TestOnlyOurDAXDevicesAreListed(t *testing.T) {
	const ours = "78656e73-6f63-6b20-7265-67696f6e2031"
	bus, devices := t.TempDir(), t.TempDir()
	for name, d := range map[string]struct{ slot, uuid string }{
		"dax0.0": {"11.0", ours}, "dax1.0": {"10.0", ours}, "dax2.0": {"09.0", "6f1c0a52-93be-4d07-8a41-2c5e7b90d3f8"},
	} {
		writeFiles(t, filepath.Join(devices, d.slot), map[string]string{"uuid": d.uuid, name + "/size": "0"})
		Check(t, os.Symlink(filepath.Join(devices, d.slot, name), filepath.Join(bus, name)))
	}
	if got := new(sysfs).daxDevices(bus); !slices.Equal(got, []string{"/dev/dax1.0", "/dev/dax0.0"}) {
		t.Errorf("got %q", got)
	}

	g := testGuest(1, 0)
	g.pciDevices = t.TempDir()
	writeFiles(t, g.pciDevices, map[string]string{"0000:00:10.0/vendor": "0x1af4", "0000:00:10.0/device": "0x105b"})
	_, err := g.open("")
	wantError(t, err, ErrAbsent, "--device pmem", "dax_pmem")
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
		resource := fakeDevice(t, dir, c.kind)
		writeFiles(t, dir, map[string]string{"resource": "0x0 0x0 0x0\n0x0 0x0 0x0\n" + c.bar})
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

func TestSeveralRegions(t *testing.T) {
	for devices, want := range map[string][]int{
		"region blank foreign region": {0, 3},
		"blank blank":                 {0},
		"later region":                {1},
	} {
		g := testGuest(1, 0)
		g.pciDevices = t.TempDir()
		var paths, got, wanted []string
		for i, kind := range bytes.Fields([]byte(devices)) {
			paths = append(paths, fakeDevice(t, filepath.Join(g.pciDevices, fmt.Sprint(i)), string(kind)))
		}
		// The last of them is attached twice.
		twice := fakeDevice(t, filepath.Join(g.pciDevices, "9"), "blank")
		Check(t, os.Remove(twice))
		Check(t, os.Link(paths[len(paths)-1], twice))

		all, err := g.openAll("", 0)
		for _, b := range all {
			got = append(got, MemoryOf(opened(t)(b, nil)).Path)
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
	all, err := OpenRegions(path, 8*PageSize)
	Check(t, err)
	capped, other := opened(t)(all[0], nil), opened(t)(OpenRegion(path))
	share(t, other, capped, 16*PageSize) // what it maps is the other's
	first, _ := offer(t, capped, other, 6*PageSize)
	if s := capped.Space(); s != (Space{Free: 2 * PageSize, Total: 8 * PageSize}) {
		t.Errorf("%+v", s)
	}
	_, _, err = capped.Offer(other.Identity(), 3*PageSize)
	wantError(t, err, ErrNoSpace, "has 24 KiB", "share of 32 KiB", "region_share")
	Check(t, first.Close())
	second, _ := offer(t, capped, other, 8*PageSize)
	Check(t, second.Close())

	offer(t, other, other, 160*PageSize)
	if s := capped.Space(); s.Free == 0 || s.Free > s.Total/4 {
		t.Errorf("with under a quarter of the region free: %+v", s)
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
		if err := (Memory{Mapping: MappedSysfs, Speed: c.speed, Ordinary: c.ordinary}).Check(); (err != nil) != c.slow {
			t.Errorf("%s: %v", name, err)
		} else if c.slow {
			wantError(t, err, nil, "too slow to beat TCP", "--device pmem")
		}
	}
}

func TestOnlyLastingSlownessCounts(t *testing.T) {
	defer granthook.Drag.Store(nil)
	for slowPasses, want := range map[int]bool{timedPasses: true, timedPasses - 2: false} {
		passes := 0
		granthook.Drag.Store(new(func(string) {
			passes++
			if passes <= slowPasses {
				time.Sleep(time.Millisecond)
			}
		}))
		if m := inspect(t, host, pmemFile(t, 4<<20)).Memory; (m.Check() != nil) != want {
			t.Errorf("%d slow passes: %+v", slowPasses, m)
		}
	}
}

func TestBusyCPUIsNotSlowMemory(t *testing.T) {
	r := openAs(t, testGuest(1, 0), RegionFile(t, 1<<20))
	crowd := 4 * runtime.NumCPU()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(crowd))
	var all sync.WaitGroup
	var slow atomic.Pointer[Memory]
	for range crowd {
		all.Go(func() {
			for began := time.Now(); time.Since(began) < 300*time.Millisecond; {
				if m := r.tables.measure(); m.Speed == 0 || m.Check() != nil {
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
		r.tables.measure()
	}
}
