package grant

import (
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
)

func wantStanding(t *testing.T, b Backend, want error) {
	t.Helper()
	if got := Standing(b); !errors.Is(got, want) {
		t.Fatalf("domain %d stands at %v, want %v", b.Identity().Domain, got, want)
	}
}

func TestDrainIsForOneGuest(t *testing.T) {
	path := RegionFile(t, 1<<20)
	vm, other := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	user, otherUser := openAs(t, testGuest(1, 0), path), openAs(t, testGuest(2, 0), path)
	nameless := openAs(t, testGuest(3, 0), path)
	Check(t, DrainRegion(path, [16]byte{1}))
	Check(t, DrainRegion(path, [16]byte{1}))
	for b, want := range map[Backend]error{vm: ErrDrained, user: ErrDrained, nameless: ErrDrained, other: nil, otherUser: nil} {
		wantStanding(t, b, want)
	}
	if _, err := testGuest(1, 0).open(path); !errors.Is(err, ErrDrained) {
		t.Errorf("a new process got %v", err)
	}
	if s := inspect(t, host, path); !s.Guests[0].Drained || s.Guests[1].Drained || s.Guests[0].Processes != 2 {
		t.Errorf("%+v", s.Guests)
	}
	Check(t, ResumeRegion(path, [16]byte{1}))
	wantStanding(t, vm, nil)
	wantStanding(t, nameless, nil)
}

func TestReclaimEndsADrainAndLosesTheRegion(t *testing.T) {
	path := RegionFile(t, 1<<20)
	vm := openAs(t, testGuest(1, 1), path)
	Check(t, DrainRegion(path, [16]byte{1}))
	reclaim(t, path, 1)
	wantStanding(t, vm, ErrLost)
	wantStanding(t, openAs(t, testGuest(1, 1), path), nil)
}

func TestTooManyDrains(t *testing.T) {
	path := RegionFile(t, 1<<20)
	for i := range byte(maxMarks) {
		Check(t, DrainRegion(path, [16]byte{1, i}))
	}
	if err := DrainRegion(path, [16]byte{2}); err == nil || !strings.Contains(err.Error(), "xsctl resume") {
		t.Error(err)
	}
}

func TestAnotherRegionInItsPlaceIsLostAndUnharmed(t *testing.T) {
	path, elsewhere := RegionFile(t, 1<<20), RegionFile(t, 1<<20)
	moved, resident := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), elsewhere)
	offer(t, moved, moved, PageSize)
	offer(t, resident, resident, 3*PageSize)
	copy(moved.tables.mem, resident.tables.mem)
	wantStanding(t, moved, ErrLost)
	_ = moved.Close()
	if got, _ := os.ReadFile(path); string(got) != string(resident.tables.mem) {
		t.Error("closing wrote to the other region")
	}
}

func TestRegionCutShortIsLost(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	Check(t, os.Truncate(path, 0))
	wantStanding(t, r, ErrLost)
	_ = r.Close()
}

func TestCardGoesWithItsProcess(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	offer(t, r, r, PageSize)
	for _, command := range []string{"a long first name", "second"} {
		Check(t, r.Show(procstatus.Card{Command: command}.Encode()))
		s := inspect(t, host, path)
		wantUsed(t, s.Space, 2)
		if c, err := procstatus.Decode(s.Processes[0].Card); err != nil || c.Command != command || s.Processes[0].Held != 2*PageSize {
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
	Check(t, DrainRegion(path, [16]byte{1}))
	if got, _ := os.ReadFile(path); hex.EncodeToString(got[0x200:0x208]) != "31ed622b4b55e046" {
		t.Errorf("%x", got[0x200:0x208])
	}
}
