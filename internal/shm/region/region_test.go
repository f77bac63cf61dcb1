package region

import (
	"fmt"
	"io/fs"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestMain(m *testing.M) {
	Main(m, map[string]func([]string) error{
		"offer":      func(args []string) error { return OfferForEver(This().Open(args[0])) },
		"stress":     stressChild,
		"full tmpfs": fullTmpfsChild,
		"no files":   noFilesChild,
		"no memory":  noAddressSpaceChild,
	})
}

var _ shm.Publisher = (*Backend)(nil)

func TestRegionContract(t *testing.T) {
	Contract(t, func(t *testing.T) (a, b shm.Backend) {
		path := RegionFile(t, 8<<20)
		return Opened(t)(This().Open(path)), Opened(t)(This().Open(path))
	})
}

// testGuest makes up a kernel. A uuid of 0 is one that cannot be read.
func testGuest(boot int, uuid byte) *Guest {
	return &Guest{Kernel: alloc.Kernel{Boot: [16]byte{byte(boot), byte(boot >> 8), 15: 1}, UUID: [16]byte{uuid}, Name: fmt.Sprint("vm", boot)}}
}

func openAs(t testing.TB, g *Guest, path string) *Backend {
	t.Helper()
	r, err := g.Open(path)
	Opened(t)(r, err)
	return r
}

// die does to r what the kernel does to a process that is killed.
func die(t testing.TB, r *Backend) {
	// A mapping keeps the file's locks.
	for a := range r.areas {
		Check(t, unix.Munmap(a.Mapping()))
	}
	r.closing.Do(func() { r.closed, r.open, r.areas = true, nil, nil })
	Check(t, r.file.Close())
}

var host = testGuest(9999, 0)

func inspect(t testing.TB, g *Guest, path string) Status {
	t.Helper()
	s, err := g.Inspect(path)
	Check(t, err)
	return s
}

func wantUsed(t testing.TB, s shm.Space, pages int64) {
	t.Helper()
	if used := (s.Total - s.Free) / shm.PageSize; used != pages {
		t.Fatalf("%d pages are in use, want %d", used, pages)
	}
}

func wantDomain(t testing.TB, b shm.Backend, want shm.DomainID) {
	t.Helper()
	if got := b.Identity().Domain; got != want {
		t.Fatalf("domain %d, want %d", got, want)
	}
}

func reclaim(t testing.TB, path string, d shm.DomainID) (freed int64) {
	t.Helper()
	for _, g := range inspect(t, host, path).Guests {
		if g.Domain == d {
			freed, err := host.Reclaim(path, g)
			Check(t, err)
			return freed
		}
	}
	t.Fatalf("no domain %d", d)
	return 0
}

func TestDomainsAndScopes(t *testing.T) {
	path := RegionFile(t, 1<<20)
	a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 0), path)
	wantDomain(t, a, 1)
	wantDomain(t, b, 2)
	Check(t, a.Close())
	wantDomain(t, openAs(t, testGuest(3, 0), path), 3)
	wantDomain(t, openAs(t, testGuest(1, 0), path), 1) // an ordinary user of the first guest
	if other := openAs(t, testGuest(1, 1), RegionFile(t, 1<<20)); a.Identity().Scope != b.Identity().Scope || a.Identity().Scope == other.Identity().Scope {
		t.Error("scopes do not tell regions apart")
	}
}

func TestRebootKeepsTheDomainAndFreesThePages(t *testing.T) {
	path := RegionFile(t, 1<<20)
	openAs(t, testGuest(1, 1), path)
	old, peer := openAs(t, testGuest(2, 2), path), openAs(t, testGuest(3, 3), path)
	reclaim(t, path, 1) // so that the first free slot is the wrong one
	Offer(t, old, peer, 4*shm.PageSize)
	mine, theirs := SharePages(t, old, peer, shm.PageSize)
	Fill(mine, 1)
	die(t, old)

	wantUsed(t, inspect(t, testGuest(4, 2), path).Space, 1)
	rebooted := openAs(t, testGuest(4, 2), path)
	wantDomain(t, rebooted, 2)
	Offer(t, rebooted, peer, shm.PageSize)
	WantFilled(t, theirs, 1)
	Check(t, theirs.Close())
	wantUsed(t, peer.Space(), 1)
	die(t, rebooted)

	// If an ordinary user comes first, the domain changes, but root still cleans up.
	user := openAs(t, testGuest(5, 0), path)
	wantUsed(t, user.Space(), 1)
	wantDomain(t, openAs(t, testGuest(5, 2), path), user.Identity().Domain)
	wantUsed(t, user.Space(), 0)
}

func TestLeftoverUUIDIsNotBelieved(t *testing.T) {
	path := RegionFile(t, 1<<20)
	die(t, openAs(t, testGuest(1, 1), path))
	reclaim(t, path, 1)
	tenant := openAs(t, testGuest(2, 0), path)
	wantDomain(t, openAs(t, testGuest(3, 1), path), 2)
	Offer(t, tenant, tenant, shm.PageSize)
}

func TestOnlyItsOwnKernelProvesAProcessDead(t *testing.T) {
	path := RegionFile(t, 1<<20)
	alive := openAs(t, testGuest(1, 0), path)
	dead := openAs(t, testGuest(1, 0), path)
	Offer(t, alive, dead, shm.PageSize)
	Offer(t, dead, alive, 2*shm.PageSize)
	die(t, dead)
	wantUsed(t, openAs(t, testGuest(2, 0), path).Space(), 3)

	// A container with another inode for the device sees no lock at all.
	f, _, err := probe(path)
	Check(t, err)
	f.inode[0]++
	container, err := testGuest(1, 0).attach(f)
	Opened(t)(container, err)
	wantDomain(t, container, 1)
	wantUsed(t, container.Space(), 3)

	wantUsed(t, openAs(t, testGuest(1, 0), path).Space(), 1)
}

func TestKilledProcessIsSweptWhenSpaceRunsOut(t *testing.T) {
	path := RegionFile(t, 1<<20)
	b := Opened(t)(This().Open(path))
	c := StartChild(t, "offer", 0, path)
	c.Offered(t, shm.Region)
	all := int(b.Space().Total)
	_, _, err := b.Offer(b.Identity(), all)
	WantError(t, err, shm.ErrNoSpace, path, "no room for 904 KiB", "900 KiB of 904 KiB free", "larger region")
	c.Kill()
	Offer(t, b, b, all)
}

func TestEveryPageCanBeOfferedAndHolesAreReused(t *testing.T) {
	r := openAs(t, testGuest(1, 0), RegionFile(t, 8<<20))
	var all []shm.Pages
	for range r.Space().Total / shm.PageSize {
		p, _ := Offer(t, r, r, shm.PageSize)
		all = append(all, p)
	}
	for _, i := range []int{3, layout.BlockPages - 1, layout.BlockPages, len(all) - 1} {
		Check(t, all[i].Close())
	}
	_, _, err := r.Offer(r.Identity(), 3*shm.PageSize)
	WantError(t, err, shm.ErrNoSpace, "16 KiB of")
	Offer(t, r, r, 2*shm.PageSize)
	Offer(t, r, r, shm.PageSize)
	Offer(t, r, r, shm.PageSize)
	wantUsed(t, r.Space(), int64(len(all)))
}

func TestWronglyReclaimedGuestGetsErrors(t *testing.T) {
	path := RegionFile(t, 1<<20)
	sleeper, peer := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	old, _ := Offer(t, sleeper, peer, 2*shm.PageSize)
	SharePages(t, sleeper, peer, shm.PageSize)
	if freed := reclaim(t, path, 1); freed != 2*shm.PageSize {
		t.Errorf("freed %d bytes", freed)
	}
	_, ticket := Offer(t, peer, sleeper, 2*shm.PageSize)

	_, _, err := sleeper.Offer(peer.Identity(), shm.PageSize)
	WantError(t, err, shm.ErrDamaged, "domain 1 was taken for dead")
	_, err = sleeper.Map(peer.Identity(), ticket, 2*shm.PageSize)
	WantError(t, err, shm.ErrDamaged)
	WantError(t, old.Close(), shm.ErrDamaged)
	WantError(t, sleeper.Close(), shm.ErrDamaged)
	wantUsed(t, peer.Space(), 3)
	_, err = openAs(t, testGuest(1, 1), path).Map(peer.Identity(), ticket, 2*shm.PageSize)
	Check(t, err)
}

func TestReclaimRefusals(t *testing.T) {
	path := RegionFile(t, 1<<20)
	openAs(t, testGuest(1, 0), path)
	listed := inspect(t, host, path).Guests[0]
	_, err := testGuest(1, 0).Reclaim(path, listed)
	WantError(t, err, nil, "is alive")
	_, err = host.Reclaim(path, GuestStatus{Domain: 1})
	WantError(t, err, nil, "no domain 1")

	reclaim(t, path, 1)
	next := openAs(t, testGuest(2, 0), path)
	_, err = host.Reclaim(path, listed)
	WantError(t, err, nil, "changed hands")
	Offer(t, next, next, shm.PageSize)
}

func TestStatus(t *testing.T) {
	path := RegionFile(t, 1<<20)
	if s := inspect(t, host, path); s.Formatted || s.Space.Free != 904<<10 || device.HasMagic(path) {
		t.Errorf("a blank region: %+v", s)
	}
	a, b := openAs(t, testGuest(1, 7), path), openAs(t, testGuest(2, 0), path)
	SharePages(t, a, openAs(t, testGuest(1, 0), path), shm.PageSize)
	SharePages(t, a, b, 2*shm.PageSize)
	Check(t, os.Chmod(path, 0o400)) // an ordinary user then takes the path that cannot sweep
	s := inspect(t, testGuest(2, 0), path)
	wantUsed(t, s.Space, 3)
	want := []GuestStatus{
		{1, "vm1", [16]byte{7}, a.client.Kernel.Boot, false, 2, 3 * shm.PageSize, false, a.client.Guest.Word},
		{2, "vm2", [16]byte{}, b.client.Kernel.Boot, true, 1, 2 * shm.PageSize, false, b.client.Guest.Word},
	}
	if fmt.Sprint(s.Guests) != fmt.Sprint(want) || s.ID != a.Identity().Scope {
		t.Errorf("got %+v\nwant %+v", s.Guests, want)
	}
}

func TestLimits(t *testing.T) {
	path := RegionFile(t, 1<<20)
	first := openAs(t, testGuest(1, 0), path)
	for n := 2; n <= layout.MaxGuests; n++ {
		_, err := first.client.Guests.Join(&testGuest(n, 0).Kernel)
		Check(t, err)
	}
	_, err := testGuest(layout.MaxGuests+1, 0).Open(path)
	WantError(t, err, shm.ErrNoSpace, "255 guests", "reclaim")

	for id := layout.ProcessID(2); id < layout.MaxProcesses; id++ {
		first.client.Words[layout.ProcessAt(id)].Store(uint64(layout.ProcessWord(0).TakenBy(2, first.client.Guests.Slot(2).Word, 0)))
	}
	last := openAs(t, testGuest(layout.MaxGuests, 0), path)
	SharePages(t, last, last, shm.PageSize)
	_, err = testGuest(1, 0).Open(path)
	WantError(t, err, shm.ErrNoSpace, "4095 processes")
	reclaim(t, path, 2)
	wantUsed(t, openAs(t, testGuest(1, 0), path).Space(), 1)
}

func TestUnusableFiles(t *testing.T) {
	_, err := This().Open(t.TempDir() + "/missing")
	WantError(t, err, fs.ErrNotExist, "does not exist", "xsctl region create")
	_, err = This().Open(t.TempDir())
	WantError(t, err, nil, "not a plain file")
	_, err = This().Open(RegionFile(t, 64<<10))
	WantError(t, err, nil, "too small", "64 KiB", "1 MiB")
	_, err = This().Open(RegionFile(t, 128<<30))
	WantError(t, err, nil, "too large", "64 GiB")

	path := RegionFile(t, 2<<20)
	Check(t, Opened(t)(This().Open(path)).Close())
	Check(t, os.Truncate(path, 1<<20))
	_, err = This().Open(path)
	WantError(t, err, shm.ErrDamaged, "formatted with 2 MiB", "only 1 MiB")

	if os.Geteuid() != 0 {
		Check(t, os.Chmod(path, 0o400))
		_, err = This().Open(path)
		WantError(t, err, fs.ErrPermission, "chmod")
	}
}

func BenchmarkRegion(b *testing.B) {
	for _, size := range []int64{64 << 20, 4 << 30} {
		path := RegionFile(b, size)
		r := Opened(b)(This().Open(path))
		for range 2000 {
			Offer(b, r, r, 2*shm.PageSize)
		}
		b.Run(fmt.Sprintf("%dM/open", size>>20), func(b *testing.B) {
			for b.Loop() {
				other, err := This().Open(path)
				Check(b, err)
				Check(b, other.Close())
			}
		})
		b.Run(fmt.Sprintf("%dM/space and offer", size>>20), func(b *testing.B) {
			for b.Loop() {
				r.Space()
				p, _ := Offer(b, r, r, 2*shm.PageSize)
				Check(b, p.Close())
			}
		})
	}
}
