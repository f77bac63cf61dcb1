package region

import (
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func wantHealth(t *testing.T, b shm.Backend, want error) {
	t.Helper()
	if got := b.(shm.Driver).Health(); !errors.Is(got, want) {
		t.Fatalf("domain %d has the health %v, want %v", b.Identity().Domain, got, want)
	}
}

func TestDrainIsForOneGuest(t *testing.T) {
	path := RegionFile(t, 1<<20)
	vm, other := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	user, otherUser := openAs(t, testGuest(1, 0), path), openAs(t, testGuest(2, 0), path)
	nameless := openAs(t, testGuest(3, 0), path)
	Check(t, This().Drain(path, [16]byte{1}))
	Check(t, This().Drain(path, [16]byte{1}))
	for b, want := range map[shm.Backend]error{vm: shm.ErrDrained, user: shm.ErrDrained, nameless: shm.ErrDrained, other: nil, otherUser: nil} {
		wantHealth(t, b, want)
	}
	if _, err := testGuest(1, 0).Open(path); !errors.Is(err, shm.ErrDrained) {
		t.Errorf("a new process got %v", err)
	}
	if s := inspect(t, host, path); !s.Guests[0].Drained || s.Guests[1].Drained || s.Guests[0].Processes != 2 {
		t.Errorf("%+v", s.Guests)
	}
	Check(t, This().Resume(path, [16]byte{1}))
	wantHealth(t, vm, nil)
	wantHealth(t, nameless, nil)
}

// A load shows here as ErrDamaged. Under MPI it would end the process, if the host had just
// unplugged the device.
func TestADrainedGuestLoadsNothingFromItsDevice(t *testing.T) {
	path := RegionFile(t, 1<<20)
	Check(t, Must(testGuest(1, 1).Open(path)).Close(), This().Drain(path, [16]byte{1}))
	f := Must(device.Open(path, true))
	defer f.Close()
	Check(t, unix.Mprotect(f.Bytes(), unix.PROT_NONE))
	Check(t, Second(f.Blank()))
	for _, g := range []*Guest{testGuest(1, 1), testGuest(1, 0)} {
		WantError(t, Second(g.attach(f)), shm.ErrDrained, "xsctl resume")
	}
}

func TestReclaimEndsADrainAndLosesTheRegion(t *testing.T) {
	path := RegionFile(t, 1<<20)
	vm := openAs(t, testGuest(1, 1), path)
	Check(t, This().Drain(path, [16]byte{1}))
	reclaim(t, path, 1)
	wantHealth(t, vm, shm.ErrLost)
	wantHealth(t, openAs(t, testGuest(1, 1), path), nil)
}

func TestTooManyDrains(t *testing.T) {
	path := RegionFile(t, 1<<20)
	for i := range byte(layout.MaxMarks) {
		Check(t, This().Drain(path, [16]byte{1, i}))
	}
	if err := This().Drain(path, [16]byte{2}); err == nil || !strings.Contains(err.Error(), "xsctl resume") {
		t.Error(err)
	}
}

func TestAnotherRegionInItsPlaceIsLostAndUnharmed(t *testing.T) {
	path, elsewhere := RegionFile(t, 1<<20), RegionFile(t, 1<<20)
	moved, resident := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), elsewhere)
	Offer(t, moved, moved, shm.PageSize)
	Offer(t, resident, resident, 3*shm.PageSize)
	copy(moved.client.Bytes(), resident.client.Bytes())
	wantHealth(t, moved, shm.ErrLost)
	_ = moved.Close()
	if got, _ := os.ReadFile(path); string(got) != string(resident.client.Bytes()) {
		t.Error("closing wrote to the other region")
	}
}

func TestRegionCutShortIsLost(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	Check(t, os.Truncate(path, 0))
	wantHealth(t, r, shm.ErrLost)
	_ = r.Close()
}

func TestCardGoesWithItsProcess(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	Offer(t, r, r, shm.PageSize)
	for _, command := range []string{"a long first name", "second"} {
		Check(t, r.Publish(procstatus.Status{Command: command}.Encode()))
		s := inspect(t, host, path)
		wantUsed(t, s.Space, 2)
		if c, err := procstatus.Decode(s.Processes[0].Card); err != nil || c.Command != command || s.Processes[0].Held != 2*shm.PageSize {
			t.Errorf("%+v, %v", c, err)
		}
	}
	Check(t, r.Close())
	s := inspect(t, host, path)
	wantUsed(t, s.Space, 0)
	if len(s.Processes) > 0 {
		t.Errorf("%+v", s.Processes)
	}
}

func TestMarkKeepsItsBytes(t *testing.T) {
	path := RegionFile(t, 1<<20)
	Check(t, This().Drain(path, [16]byte{1}))
	if got, _ := os.ReadFile(path); hex.EncodeToString(got[0x200:0x208]) != "31ed622b4b55e046" {
		t.Errorf("%x", got[0x200:0x208])
	}
}
