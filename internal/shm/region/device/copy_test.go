package device

import (
	"bytes"
	"os"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

// Nothing here runs under Guard, which catches no fault in an MPI rank.
func TestAFirstLookAtAnUnpluggedDeviceDoesNotFault(t *testing.T) {
	path := RegionFile(t, 1<<20)
	start := append([]byte("xensock\x01"), bytes.Repeat([]byte("0123456789"), 10000)...)
	WriteAt(t, path, 0, start)
	f := Must(Open(path, false))
	defer f.Close()
	f.Mapping = shm.MappedSysfs

	copied := make([]byte, len(start))
	Check(t, f.Copy(copied))
	if !bytes.Equal(copied, start) || Must(f.Peek()) != layout.MagicWord {
		t.Error("the copy differs from the device")
	}
	if m := f.MeasureCopies(); m.Speed == 0 || m.Ordinary == 0 {
		t.Errorf("it was not timed: %+v", m)
	}

	// This takes the pages from the mapping, as unplugging does.
	Check(t, os.Truncate(path, 0))
	for _, err := range []error{Second(f.Peek()), Second(f.Blank()), f.Copy(copied)} {
		WantError(t, err, shm.ErrAbsent, "unplugged", "xsctl resume")
	}
	f.MeasureCopies()
}
