package grant

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func writeAt(t testing.TB, path string, offset int64, data []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	Check(t, err)
	_, err = f.WriteAt(data, offset)
	Check(t, err)
	Check(t, f.Close())
}

func contents(t testing.TB, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	Check(t, err)
	return b
}

// If this test fails, guests with the last release can no longer share a region
// with this one. Change the code, not the bytes.
func TestVersion1Bytes(t *testing.T) {
	path := RegionFile(t, 1<<20)
	f, _, err := probeRegion(path, true)
	Check(t, err)
	writeAt(t, path, 16, []byte("0123456789abcdef"))
	f.inode = [16]byte{1, 8: 2}
	r, err := testGuest(1, 0xaa).attach(f)
	opened(t)(r, err)
	p, ticket := offer(t, r, r, 2*PageSize)
	_, err = r.Map(r.Identity(), ticket, 2*PageSize)
	Check(t, err)
	r.Space()
	copy(p.Bytes(), "data")

	want := make([]byte, 1<<20)
	for offset, text := range map[int]string{
		0:       "78656e736f636b01 00010000fffeffff 3031323334353637 3839616263646566",
		64:      "0100000000000000",
		0x10c0:  "0500892d768a9527",
		0x10c8:  "0100000000000000 0000000000000001 eddbaab4cb655d93",
		0x10e0:  "aa00000000000000 0000000000000000 95d91590ccfe5e2c",
		0x10f8:  "766d310000000000",
		0x1138:  "8c2d92076d9e7f97",
		0xd010:  "051010004d4775b8",
		0x1d000: "0200010000000000",
		0x1d008: "0110000501000000 0110000601000000",
		0x1e000: "64617461",
	} {
		b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
		Check(t, err)
		copy(want[offset:], b)
	}
	got := contents(t, path)
	for at := 0; at < len(got); at += wordSize {
		if g, w := got[at:at+wordSize], want[at:at+wordSize]; !bytes.Equal(g, w) {
			t.Errorf("at %#x: %x, want %x", at, g, w)
		}
	}
	if want := "\x00\x00\x00\x00\x01\x00\x00\x000123456789abcdef"; string(ticket) != want {
		t.Errorf("ticket %x, want %x", ticket, want)
	}
	if got, want := layoutFor(4<<30), (layout{4 << 30, 0x21000 / wordSize, 0x821000, 1<<20 - 0x821}); got != want {
		t.Errorf("layout %+v, want %+v", got, want)
	}
}

func TestReservedWordsAreIgnoredAndKept(t *testing.T) {
	path := RegionFile(t, 1<<20)
	Check(t, openAs(t, testGuest(1, 1), path).Close())
	reserved := []wordIndex{4, 7, 9, pageWords - 1, guestAt(1) + 16, guestAt(2) - 1, processAt(1) + 1}
	for _, at := range reserved {
		writeAt(t, path, int64(at)*wordSize, []byte("upgraded"))
	}
	r := openAs(t, testGuest(2, 1), path)
	share(t, r, r, PageSize)
	Check(t, r.Close())
	after := contents(t, path)
	for _, at := range reserved {
		if string(after[at*wordSize:][:wordSize]) != "upgraded" {
			t.Errorf("word %d was changed", at)
		}
	}
}

func TestOtherDataIsLeftAlone(t *testing.T) {
	for _, c := range []struct {
		offset     int64
		data, want string
	}{
		{0, "KVMFR---", "another program's data"},
		{0, "xensock\x00", "another program's data"},
		{8, "x", "another program's data"},
		{PageSize, "x", "another program's data"},
		{2<<20 - 1, "x", "another program's data"},
		{0, "xensock\x02", "format version 2"},
	} {
		path := RegionFile(t, 2<<20)
		writeAt(t, path, c.offset, []byte(c.data))
		before := contents(t, path)

		_, err := OpenRegion(path)
		wantError(t, err, nil, path, c.want)
		_, err = CreateRegion(path, 2<<20, 0o600)
		wantError(t, err, nil, c.want)
		_, err = InspectRegion(path)
		wantError(t, err, nil, c.want)
		_, err = ReclaimGuest(path, GuestStatus{Domain: 1})
		wantError(t, err, nil, c.want)

		// A device is read through the mapping.
		f, err := openRegionFile(path, false)
		Check(t, err)
		f.device = true
		_, err = f.blank()
		wantError(t, err, nil, c.want)
		Check(t, f.close())

		if !bytes.Equal(contents(t, path), before) {
			t.Errorf("the file with %q at %d was changed", c.data, c.offset)
		}
	}
}

func TestDiscovery(t *testing.T) {
	for _, c := range []struct {
		devices string
		pick    int // -1 for none
		cause   error
		phrase  string
	}{
		{"", -1, ErrAbsent, "add an ivshmem-plain device"},
		{"network", -1, ErrAbsent, "no ivshmem device"},
		{"foreign", -1, ErrAbsent, "another program's data"},
		{"driver", -1, ErrAbsent, "kernel driver"},
		{"foreign later foreign", -1, nil, "format version 2"},
		{"network blank blank", 1, nil, ""},
		{"foreign driver blank", 2, nil, ""},
		{"blank foreign region", 2, nil, ""},
		{"later region", 1, nil, ""},
	} {
		t.Run(c.devices, func(t *testing.T) {
			g := testGuest(1, 0)
			g.pciDevices = t.TempDir()
			var paths []string
			var before [][]byte
			for i, kind := range strings.Fields(c.devices) {
				path := fakeDevice(t, filepath.Join(g.pciDevices, "0000:00:0"+string(rune('1'+i))+".0"), kind)
				paths, before = append(paths, path), append(before, contents(t, path))
			}
			r, err := g.open("")
			if c.pick < 0 {
				wantError(t, err, c.cause, c.phrase)
			} else if opened(t)(r, err); r.tables.path != paths[c.pick] {
				t.Errorf("picked %s", r.tables.path)
			}
			for i, path := range paths {
				if i != c.pick && !bytes.Equal(contents(t, path), before[i]) {
					t.Errorf("%s was changed", path)
				}
			}
		})
	}
}

func fakeDevice(t *testing.T, dir, kind string) string {
	path := filepath.Join(dir, "resource2")
	Check(t, os.Mkdir(dir, 0o700))
	Check(t, os.Rename(RegionFile(t, 1<<20), path))
	device := "0x1110\n"
	switch kind {
	case "network":
		device = "0x1000\n"
	case "foreign":
		writeAt(t, path, 1<<19, []byte("frame"))
	case "driver":
		Check(t, os.Symlink("../../drivers/kvmfr", filepath.Join(dir, "driver")))
	case "later":
		writeAt(t, path, 0, []byte("xensock\x02"))
	case "region":
		_, err := CreateRegion(path, 1<<20, 0o600)
		Check(t, err)
	}
	Check(t, os.WriteFile(filepath.Join(dir, "vendor"), []byte("0x1af4\n"), 0o600))
	Check(t, os.WriteFile(filepath.Join(dir, "device"), []byte(device), 0o600))
	return path
}
