package region

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

// If this test fails, guests with the last release can no longer share a region
// with this one. Change the code, not the bytes.
func TestVersion1Bytes(t *testing.T) {
	path := RegionFile(t, 1<<20)
	f, _, err := probe(path)
	Check(t, err)
	WriteAt(t, path, 16, []byte("0123456789abcdef"))
	f.inode = [16]byte{1, 8: 2}
	r, err := testGuest(1, 0xaa).attach(f)
	Opened(t)(r, err)
	p, ticket := Offer(t, r, r, 2*shm.PageSize)
	_, err = r.Map(r.Identity(), ticket, 2*shm.PageSize)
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
	got := Contents(t, path)
	for at := 0; at < len(got); at += layout.WordSize {
		if g, w := got[at:at+layout.WordSize], want[at:at+layout.WordSize]; !bytes.Equal(g, w) {
			t.Errorf("at %#x: %x, want %x", at, g, w)
		}
	}
	if want := "\x00\x00\x00\x00\x01\x00\x00\x000123456789abcdef"; string(ticket) != want {
		t.Errorf("ticket %x, want %x", ticket, want)
	}
	if got, want := layout.For(4<<30), (layout.Layout{Size: 4 << 30, PagesAt: 0x21000 / layout.WordSize, DataStart: 0x821000, Pages: 1<<20 - 0x821}); got != want {
		t.Errorf("layout %+v, want %+v", got, want)
	}
}

// A release without areas leaves their pages alone only because of these words. The expected
// hashes are computed here from the documented inputs.
func TestBytesOfAnArea(t *testing.T) {
	path := RegionFile(t, 1<<20)
	Check(t, openAs(t, testGuest(1, 1), path).Close())
	WriteAt(t, path, 16, []byte("0123456789abcdef"))
	r := openAs(t, testGuest(1, 1), path)
	_, ticket := offerArea(t, r)
	mapArea(t, r, ticket)

	hash := func(text string) uint64 {
		sum := sha256.Sum256([]byte(text))
		return binary.LittleEndian.Uint64(sum[:])
	}
	const name = 2<<12 | 1 // the second process in slot 1
	code := hash("0123456789abcdef\x00\x00\x00\x80\x01\x00\x00\x00") | 1<<63
	file := Contents(t, path)
	for at, want := range map[int]uint64{
		0xcf40:  hash("xensock keeper 1")<<14 | 5,
		0xcf60:  binary.LittleEndian.Uint64([]byte("xensock ")), // the UUID
		0x1cff0: name<<32 | 0x1ff005,
		0x1d008: 0x1_05fff001,
		0x1d010: 0x1_04fff001,
		0x1d018: 0x1_06fff001,
		0x1e000: code ^ (name<<32 | name),
		0x1eff8: code,
	} {
		if got := binary.LittleEndian.Uint64(file[at:]); got != want {
			t.Errorf("at %#x: %#x, want %#x", at, got, want)
		}
	}
	if want := "\x00\x00\x00\x00\x01\x00\x00\x00"; string(ticket) != want {
		t.Errorf("ticket %x, want %x", ticket, want)
	}
}

func TestReservedWordsAreIgnoredAndKept(t *testing.T) {
	path := RegionFile(t, 1<<20)
	Check(t, openAs(t, testGuest(1, 1), path).Close())
	reserved := []layout.Index{4, 7, 9, layout.PageWords - 1, layout.GuestAt(1) + 16, layout.GuestAt(2) - 1, layout.ProcessAt(1) + 1}
	for _, at := range reserved {
		WriteAt(t, path, int64(at)*layout.WordSize, []byte("upgraded"))
	}
	r := openAs(t, testGuest(2, 1), path)
	SharePages(t, r, r, shm.PageSize)
	Check(t, r.Close())
	after := Contents(t, path)
	for _, at := range reserved {
		if string(after[at*layout.WordSize:][:layout.WordSize]) != "upgraded" {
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
		{shm.PageSize, "x", "another program's data"},
		{2<<20 - 1, "x", "another program's data"},
		{0, "xensock\x02", "format version 2"},
	} {
		path := RegionFile(t, 2<<20)
		WriteAt(t, path, c.offset, []byte(c.data))
		before := Contents(t, path)

		_, err := This().Open(path)
		WantError(t, err, nil, path, c.want)
		_, err = Create(device.Ivshmem, path, 2<<20, 0o600)
		WantError(t, err, nil, c.want)
		_, err = This().Inspect(path)
		WantError(t, err, nil, c.want)
		_, err = This().Reclaim(path, GuestStatus{Domain: 1})
		WantError(t, err, nil, c.want)

		// A device is read through the mapping.
		f, err := device.Open(path, false)
		Check(t, err)
		f.Mapping = shm.MappedSysfs
		_, err = f.Blank()
		WantError(t, err, nil, c.want)
		Check(t, f.Close())

		if !bytes.Equal(Contents(t, path), before) {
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
		{"", -1, shm.ErrAbsent, "add an ivshmem-plain, virtio-pmem or nvdimm device"},
		{"network", -1, shm.ErrAbsent, "no ivshmem device"},
		{"foreign", -1, shm.ErrAbsent, "another program's data"},
		{"driver", -1, shm.ErrAbsent, "kernel driver"},
		{"foreign later foreign", -1, nil, "format version 2"},
		{"network blank blank", 1, nil, ""},
		{"foreign driver blank", 2, nil, ""},
		{"blank foreign region", 2, nil, ""},
		{"later region", 1, nil, ""},
	} {
		t.Run(c.devices, func(t *testing.T) {
			g := testGuest(1, 0)
			g.devices.PCI = t.TempDir()
			var paths []string
			var before [][]byte
			for i, kind := range strings.Fields(c.devices) {
				path := fakeDevice(t, filepath.Join(g.devices.PCI, "0000:00:0"+string(rune('1'+i))+".0"), kind)
				paths, before = append(paths, path), append(before, Contents(t, path))
			}
			r, err := g.Open("")
			if c.pick < 0 {
				WantError(t, err, c.cause, c.phrase)
			} else if Opened(t)(r, err); r.client.Path() != paths[c.pick] {
				t.Errorf("picked %s", r.client.Path())
			}
			for i, path := range paths {
				if i != c.pick && !bytes.Equal(Contents(t, path), before[i]) {
					t.Errorf("%s was changed", path)
				}
			}
		})
	}
}

func fakeDevice(t *testing.T, dir, kind string) string {
	path := FakeDevice(t, dir, kind)
	if kind == "region" {
		Must(Create(device.Ivshmem, path, 1<<20, 0o600))
	}
	return path
}
