package region

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestAnInterlockIsNotARegion(t *testing.T) {
	g := testGuest(1, 0)
	g.devices.PCI = t.TempDir()
	WriteFiles(t, g.devices.PCI, map[string]string{"pmem/vendor": "0x1af4", "pmem/device": "0x105b"})
	add := func(name, kind string) string { return fakeDevice(t, filepath.Join(g.devices.PCI, name), kind) }
	WriteAt(t, add("0", "blank"), 0, []byte(device.InterlockMarker))
	add("1", "blank") // QEMU has created its file
	_, err := g.Open("")
	WantError(t, err, shm.ErrAbsent, "has given no DAX device")

	small, large := add("2", "region"), add("3", "blank")
	Check(t, os.Truncate(large, 2*device.InterlockSize))
	if got := Must(g.devices.List()); !slices.Equal(got, []string{small, large}) {
		t.Errorf("the devices are %q", got)
	}
}
