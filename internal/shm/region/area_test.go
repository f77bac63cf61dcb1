package region

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

var _ shm.AreaSharer = (*Backend)(nil)

// The areas of these tests have two pages, and a third for the list of holders.
const (
	areaSize  = 2 * shm.PageSize
	areaPages = 3
)

// offerArea returns an area that is filled with the secret.
func offerArea(t testing.TB, r *Backend) (shm.Area, shm.Ticket) {
	t.Helper()
	a, ticket, err := r.OfferArea(shm.NoDomain, areaSize)
	Check(t, err)
	WantFilled(t, a, 0)
	Fill(a, secret)
	return a, ticket
}

func mapArea(t testing.TB, r *Backend, ticket shm.Ticket) shm.Area {
	t.Helper()
	a, err := r.MapArea(ticket, areaSize)
	Check(t, err)
	return a
}

// wantNothingLeft checks a region that no process has open, without a sweep.
func wantNothingLeft(t *testing.T, path string) {
	t.Helper()
	wantDirty(t, path, 0, 0)
	f := Must(device.Open(path, false))
	defer f.Close()
	tables := Must(alloc.Open(f))
	if left := Must(tables.Processes.List()); len(left) > 0 {
		t.Fatalf("slots are still taken: %v", left)
	}
	wantUsed(t, Must(host.Observe(path)).Space, 0)
}

// An ending is one way in which a holder goes.
type ending func(t *testing.T, path string, r *Backend, a shm.Area)

var endings = map[string]ending{
	"closes": func(t *testing.T, _ string, r *Backend, a shm.Area) { Check(t, a.Close(), r.Close()) },
	"is killed": func(t *testing.T, path string, r *Backend, _ shm.Area) {
		die(t, r)
		inspect(t, &Guest{Kernel: *r.client.Kernel}, path)
	},
	"is reclaimed": func(t *testing.T, path string, r *Backend, _ shm.Area) {
		die(t, r)
		reclaim(t, path, r.Identity().Domain)
	},
}

func TestAnAreaLastsUntilItsLastHolderGoes(t *testing.T) {
	names := []string{"closes", "is killed", "is reclaimed"}
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		for ways := range 27 {
			path := RegionFile(t, 1<<20)
			var backends [3]*Backend
			for i := range backends {
				backends[i] = openAs(t, testGuest(i+1, byte(i+1)), path)
			}
			owned, ticket := offerArea(t, backends[0])
			areas := []shm.Area{owned, mapArea(t, backends[1], ticket), mapArea(t, backends[2], ticket)}
			for _, i := range order {
				Must(host.Scrub(path))
				WantFilled(t, areas[i], secret)
				if got := AreaBytes(inspect(t, host, path)); got != areaPages*shm.PageSize {
					t.Fatalf("in the order %v, areas have %d bytes before holder %d goes", order, got, i)
				}
				endings[names[ways%3]](t, path, backends[i], areas[i])
				ways /= 3
			}
			wantNothingLeft(t, path)
			Check(t, os.Remove(path))
		}
	}
}

func TestHoldersSeeEachOthersStores(t *testing.T) {
	for _, path := range []string{RegionFile(t, 1<<20), pmemFile(t, 4<<20)} {
		owner, other := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		owned, ticket := offerArea(t, owner)
		all := []shm.Area{owned, mapArea(t, other, ticket), mapArea(t, other, ticket), mapArea(t, owner, ticket)}
		for i, a := range all {
			Fill(a, byte(i))
			for _, b := range all {
				WantFilled(t, b, byte(i))
			}
		}
		for _, a := range slices.Backward(all) {
			Check(t, a.Close())
		}
		wantUsed(t, Must(host.Observe(path)).Space, 0)
	}
}

func TestBadTicketsForAreas(t *testing.T) {
	path := RegionFile(t, 1<<20)
	owner, other := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	old, stale := offerArea(t, owner)
	Check(t, old.Close())
	owned, ticket := offerArea(t, owner)
	offerArea(t, owner)
	_, ring := Offer(t, owner, other, areaPages*shm.PageSize)
	Must(other.Map(owner.Identity(), ring, areaPages*shm.PageSize))
	before := Contents(t, path)

	inner := binary.LittleEndian.AppendUint32(nil, 1)
	WantError(t, Second(other.MapArea(append(inner, ticket[4:]...), shm.PageSize)), shm.ErrStale)
	for _, bad := range []shm.Ticket{stale, ring[:areaTicketSize], make([]byte, 8), slices.Repeat([]byte{0xff}, 8)} {
		WantError(t, Second(other.MapArea(bad, areaSize)), shm.ErrStale)
	}
	for _, pages := range []int{1, 3, 5, 1 << 30} {
		WantError(t, Second(other.MapArea(ticket, pages*shm.PageSize)), shm.ErrStale)
	}
	WantError(t, Second(other.MapArea(ticket[:7], areaSize)), nil, "has 8 bytes")
	WantError(t, Second(other.Map(owner.Identity(), append(ticket, ring[8:]...), areaPages*shm.PageSize)), shm.ErrStale)
	if !slices.Equal(Contents(t, path), before) {
		t.Error("a bad ticket has changed the region")
	}

	held := mapArea(t, other, ticket)
	Check(t, owned.Close())
	WantError(t, Second(other.MapArea(ticket, areaSize)), shm.ErrStale)
	WantFilled(t, held, secret)
}

func TestAnOverwrittenListOfHoldersHarmsNobody(t *testing.T) {
	noise := make([]byte, shm.PageSize)
	random := seed.Random(t)
	for i := range noise {
		noise[i] = byte(random.Uint32())
	}
	for _, scribble := range [][]byte{noise, make([]byte, shm.PageSize), make([]byte, layout.WordSize)} {
		path := RegionFile(t, 1<<20)
		owner, other := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		owned, ticket := offerArea(t, owner)
		held := mapArea(t, other, ticket)
		WriteAt(t, path, owner.client.OffsetOf(0), scribble)

		WantError(t, Second(other.MapArea(ticket, areaSize)), alloc.ErrHolderList)
		WantError(t, owned.Close(), alloc.ErrHolderList, "once no process has the region open")
		Must(host.Scrub(path))
		offerFilled(t, owner, 2*areaPages, 1)
		WantFilled(t, held, secret)
		Check(t, owner.Health(), other.Health(), owner.Close())
		WantError(t, held.Close(), alloc.ErrHolderList)
		Check(t, other.Close())
		inspect(t, host, path)
		wantNothingLeft(t, path)
	}
}

func TestTheLimitOnHolders(t *testing.T) {
	path := RegionFile(t, 1<<20)
	owner, crowd := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	_, ticket := offerArea(t, owner)
	for range layout.MaxHolders {
		mapArea(t, crowd, ticket)
	}
	WantError(t, Second(owner.MapArea(ticket, areaSize)), shm.ErrNoSpace, "512 holders")
	die(t, crowd)
	// This process gets the slot of the dead one, and is not taken for it.
	WantFilled(t, mapArea(t, openAs(t, testGuest(2, 2), path), ticket), secret)
}

func TestAreasLeaveRoomForRings(t *testing.T) {
	const window = 8<<20 + 16*shm.PageSize
	path := RegionFile(t, 64<<20)
	r := openAs(t, testGuest(1, 1), path)
	for range 5 {
		_, _, err := r.OfferArea(shm.NoDomain, window)
		Check(t, err)
	}
	_, _, err := r.OfferArea(shm.NoDomain, window)
	WantError(t, err, shm.ErrNoSpace, "8260 KiB wanted", "must stay free for rings", "use a larger region")
	if s := r.Space(); s.Free != s.Total || s.Free < 16<<20 {
		t.Errorf("rings see %+v", s)
	}

	// The areas of the dead do not count.
	heir := openAs(t, testGuest(1, 1), path)
	die(t, r)
	_, _, err = heir.OfferArea(shm.NoDomain, window)
	Check(t, err)
}

func TestAreasCountAgainstTheShare(t *testing.T) {
	all := Must(This().OpenAll(RegionFile(t, 1<<20), Share{8 * shm.PageSize, "raise region_share"}))
	r := Opened(t)(all[0], nil).(*Backend)
	first, _ := offerArea(t, r)
	_, ticket := offerArea(t, r)
	mapArea(t, r, ticket)
	_, _, err := r.OfferArea(shm.NoDomain, shm.PageSize)
	WantError(t, err, shm.ErrNoSpace, "has 24 KiB", "quarter of its share of 32 KiB", "region_share")
	_, _, err = r.Offer(r.Identity(), 3*shm.PageSize)
	WantError(t, err, shm.ErrNoSpace, "share of 32 KiB")
	Check(t, first.Close())
	Offer(t, r, r, 5*shm.PageSize)
}

func TestAnAreaOnAFullFileSystem(t *testing.T) {
	tmpfs := NewTmpfs(t, 1<<20)
	r := Must(This().Open(tmpfs.SparseFile("region", 4<<20)))
	defer r.Close()
	untouched, ticket, err := r.OfferArea(shm.NoDomain, areaSize)
	Check(t, err)
	tmpfs.Fill()
	_, _, err = r.OfferArea(shm.NoDomain, areaSize)
	WantError(t, err, shm.ErrNoSpace, noRoom)
	Fill(mapArea(t, r, ticket), secret)
	WantFilled(t, untouched, secret)
}

func TestNoNewAreasWhileDrained(t *testing.T) {
	path, g := RegionFile(t, 1<<20), testGuest(1, 1)
	r := openAs(t, g, path)
	_, ticket := offerArea(t, r)
	Check(t, g.Drain(path, [16]byte{}))
	_, _, err := r.OfferArea(shm.NoDomain, areaSize)
	WantError(t, err, shm.ErrDrained)
	WantError(t, Second(r.MapArea(ticket, areaSize)), shm.ErrDrained)
}

func TestStatusShowsAreasAndNoKeepers(t *testing.T) {
	path := RegionFile(t, 1<<20)
	owner := openAs(t, testGuest(1, 1), path)
	_, ticket := offerArea(t, owner)
	other := openAs(t, testGuest(2, 2), path)
	mapArea(t, other, ticket)
	wantDomain(t, other, 2)
	s := inspect(t, host, path)
	if len(s.Guests) != 2 || len(s.Processes) != 2 || s.Guests[0].Held != areaPages*shm.PageSize || s.Guests[1].Held != 0 {
		t.Errorf("%+v", s)
	}
}

// An xsctl that knows no areas lists the keepers' guest, and reclaims it if told to.
func TestReclaimedKeepersAreALoss(t *testing.T) {
	path := RegionFile(t, 1<<20)
	owner, other := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	_, ticket := offerArea(t, owner)
	mapArea(t, other, ticket)
	Check(t, other.Health())
	Must(owner.client.Reclaim(&host.Kernel, owner.client.Guests.Slot(layout.MaxGuests)))
	WantError(t, other.Health(), shm.ErrLost, "never reclaim")
}

func TestAreasOnDAXNeedAnInterlock(t *testing.T) {
	finder := device.Finder{PCI: t.TempDir()}
	dax := shm.Memory{Path: "/dev/dax0.0", Mapping: shm.MappedDAX}
	Check(t, os.Truncate(fakeDevice(t, filepath.Join(finder.PCI, "0"), "region"), 2*device.InterlockSize))
	err := finder.CheckStaysPut(dax)
	WantError(t, err, nil, "/dev/dax0.0", "without an interlock", "xsctl attach")
	finder.NFIT = RegionFile(t, 0)
	WantError(t, finder.CheckStaysPut(dax), nil, "/dev/dax0.0", "whether its NVDIMM is guarded")
	WriteAt(t, fakeDevice(t, filepath.Join(finder.PCI, "1"), "blank"), 0, []byte(device.InterlockMarker))
	Check(t, finder.CheckStaysPut(dax))
}

func BenchmarkArea(b *testing.B) {
	r := openAs(b, testGuest(1, 0), RegionFile(b, 64<<20))
	for b.Loop() {
		owned, ticket, err := r.OfferArea(shm.NoDomain, areaSize)
		Check(b, err, mapArea(b, r, ticket).Close(), owned.Close())
	}
}
