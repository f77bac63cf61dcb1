package grant

import (
	"fmt"
	"io/fs"
	"os"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// testGuest makes up a kernel. A uuid of 0 is one that cannot be read.
func testGuest(boot int, uuid byte) *guest {
	return &guest{boot: [16]byte{byte(boot), byte(boot >> 8), 15: 1}, uuid: [16]byte{uuid}, name: fmt.Sprint("vm", boot)}
}

func openAs(t testing.TB, g *guest, path string) *region {
	t.Helper()
	r, err := g.open(path)
	opened(t)(r, err)
	return r
}

// die does to r what the kernel does to a process that is killed.
func die(t testing.TB, r *region) {
	r.closed, r.open = true, nil
	Check(t, r.tables.close())
}

var host = testGuest(9999, 0)

func inspect(t testing.TB, g *guest, path string) RegionStatus {
	t.Helper()
	s, err := g.inspect(path)
	Check(t, err)
	return s
}

func wantUsed(t testing.TB, s Space, pages int64) {
	t.Helper()
	if used := (s.Total - s.Free) / PageSize; used != pages {
		t.Fatalf("%d pages are in use, want %d", used, pages)
	}
}

func wantDomain(t testing.TB, b Backend, want DomainID) {
	t.Helper()
	if got := b.Identity().Domain; got != want {
		t.Fatalf("domain %d, want %d", got, want)
	}
}

func reclaim(t testing.TB, path string, d DomainID) (freed int64) {
	t.Helper()
	for _, g := range inspect(t, host, path).Guests {
		if g.Domain == d {
			freed, err := host.reclaim(path, g)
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
	offer(t, old, peer, 4*PageSize)
	mine, theirs := share(t, old, peer, PageSize)
	fill(mine, 1)
	die(t, old)

	wantUsed(t, inspect(t, testGuest(4, 2), path).Space, 1)
	rebooted := openAs(t, testGuest(4, 2), path)
	wantDomain(t, rebooted, 2)
	offer(t, rebooted, peer, PageSize)
	wantFilled(t, theirs, 1)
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
	offer(t, tenant, tenant, PageSize)
}

func TestOnlyItsOwnKernelProvesAProcessDead(t *testing.T) {
	path := RegionFile(t, 1<<20)
	alive := openAs(t, testGuest(1, 0), path)
	dead := openAs(t, testGuest(1, 0), path)
	offer(t, alive, dead, PageSize)
	offer(t, dead, alive, 2*PageSize)
	die(t, dead)
	wantUsed(t, openAs(t, testGuest(2, 0), path).Space(), 3)

	// A container with another inode for the device sees no lock at all.
	f, _, err := probeRegion(path, true)
	Check(t, err)
	f.inode[0]++
	container, err := testGuest(1, 0).attach(f)
	opened(t)(container, err)
	wantDomain(t, container, 1)
	wantUsed(t, container.Space(), 3)

	wantUsed(t, openAs(t, testGuest(1, 0), path).Space(), 1)
}

func TestKilledProcessIsSweptWhenSpaceRunsOut(t *testing.T) {
	path := RegionFile(t, 1<<20)
	b := opened(t)(OpenRegion(path))
	c := startChild(t, "offer", 0, path)
	c.offer(t, Region)
	all := int(b.Space().Total)
	_, _, err := b.Offer(b.Identity(), all)
	wantError(t, err, ErrNoSpace, path, "no room for 904 KiB", "900 KiB of 904 KiB free", "larger region")
	c.kill()
	offer(t, b, b, all)
}

func TestEveryPageCanBeOfferedAndHolesAreReused(t *testing.T) {
	r := openAs(t, testGuest(1, 0), RegionFile(t, 8<<20))
	var all []Pages
	for range r.Space().Total / PageSize {
		p, _ := offer(t, r, r, PageSize)
		all = append(all, p)
	}
	for _, i := range []int{3, blockPages - 1, blockPages, len(all) - 1} {
		Check(t, all[i].Close())
	}
	_, _, err := r.Offer(r.Identity(), 3*PageSize)
	wantError(t, err, ErrNoSpace, "16 KiB of")
	offer(t, r, r, 2*PageSize)
	offer(t, r, r, PageSize)
	offer(t, r, r, PageSize)
	wantUsed(t, r.Space(), int64(len(all)))
}

func TestWronglyReclaimedGuestGetsErrors(t *testing.T) {
	path := RegionFile(t, 1<<20)
	sleeper, peer := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	old, _ := offer(t, sleeper, peer, 2*PageSize)
	share(t, sleeper, peer, PageSize)
	if freed := reclaim(t, path, 1); freed != 2*PageSize {
		t.Errorf("freed %d bytes", freed)
	}
	_, ticket := offer(t, peer, sleeper, 2*PageSize)

	_, _, err := sleeper.Offer(peer.Identity(), PageSize)
	wantError(t, err, ErrDamaged, "domain 1 was taken for dead")
	_, err = sleeper.Map(peer.Identity(), ticket, 2*PageSize)
	wantError(t, err, ErrDamaged)
	wantError(t, old.Close(), ErrDamaged)
	wantError(t, sleeper.Close(), ErrDamaged)
	wantUsed(t, peer.Space(), 3)
	_, err = openAs(t, testGuest(1, 1), path).Map(peer.Identity(), ticket, 2*PageSize)
	Check(t, err)
}

func TestReclaimRefusals(t *testing.T) {
	path := RegionFile(t, 1<<20)
	openAs(t, testGuest(1, 0), path)
	listed := inspect(t, host, path).Guests[0]
	_, err := testGuest(1, 0).reclaim(path, listed)
	wantError(t, err, nil, "is alive")
	_, err = host.reclaim(path, GuestStatus{Domain: 1})
	wantError(t, err, nil, "no domain 1")

	reclaim(t, path, 1)
	next := openAs(t, testGuest(2, 0), path)
	_, err = host.reclaim(path, listed)
	wantError(t, err, nil, "changed hands")
	offer(t, next, next, PageSize)
}

func TestStatus(t *testing.T) {
	path := RegionFile(t, 1<<20)
	if s := inspect(t, host, path); s.Formatted || s.Space.Free != 904<<10 || hasMagic(path) {
		t.Errorf("a blank region: %+v", s)
	}
	a, b := openAs(t, testGuest(1, 7), path), openAs(t, testGuest(2, 0), path)
	share(t, a, openAs(t, testGuest(1, 0), path), PageSize)
	share(t, a, b, 2*PageSize)
	Check(t, os.Chmod(path, 0o400)) // an ordinary user then takes the path that cannot sweep
	s := inspect(t, testGuest(2, 0), path)
	wantUsed(t, s.Space, 3)
	want := []GuestStatus{
		{1, "vm1", [16]byte{7}, a.guest.boot, false, 2, 3 * PageSize, false, a.home.word},
		{2, "vm2", [16]byte{}, b.guest.boot, true, 1, 2 * PageSize, false, b.home.word},
	}
	if fmt.Sprint(s.Guests) != fmt.Sprint(want) || s.ID != a.Identity().Scope {
		t.Errorf("got %+v\nwant %+v", s.Guests, want)
	}
}

func TestLimits(t *testing.T) {
	path := RegionFile(t, 1<<20)
	first := openAs(t, testGuest(1, 0), path)
	for n := 2; n <= maxGuests; n++ {
		_, err := first.tables.joinGuest(testGuest(n, 0))
		Check(t, err)
	}
	_, err := testGuest(maxGuests+1, 0).open(path)
	wantError(t, err, ErrNoSpace, "255 guests", "reclaim")

	for id := processID(2); id < maxProcesses; id++ {
		first.tables.words[processAt(id)].Store(uint64(processWord(0).takenBy(2, first.tables.guest(2).word, 0)))
	}
	last := openAs(t, testGuest(maxGuests, 0), path)
	share(t, last, last, PageSize)
	_, err = testGuest(1, 0).open(path)
	wantError(t, err, ErrNoSpace, "4095 processes")
	reclaim(t, path, 2)
	wantUsed(t, openAs(t, testGuest(1, 0), path).Space(), 1)
}

func TestUnusableFiles(t *testing.T) {
	_, err := OpenRegion(t.TempDir() + "/missing")
	wantError(t, err, fs.ErrNotExist, "does not exist", "xsctl region create")
	_, err = OpenRegion(t.TempDir())
	wantError(t, err, nil, "not a plain file")
	_, err = OpenRegion(RegionFile(t, 64<<10))
	wantError(t, err, nil, "too small", "64 KiB", "1 MiB")
	_, err = OpenRegion(RegionFile(t, 128<<30))
	wantError(t, err, nil, "too large", "64 GiB")

	path := RegionFile(t, 2<<20)
	Check(t, opened(t)(OpenRegion(path)).Close())
	Check(t, os.Truncate(path, 1<<20))
	_, err = OpenRegion(path)
	wantError(t, err, ErrDamaged, "formatted with 2 MiB", "only 1 MiB")

	if os.Geteuid() != 0 {
		Check(t, os.Chmod(path, 0o400))
		_, err = OpenRegion(path)
		wantError(t, err, fs.ErrPermission, "chmod")
	}
}

func BenchmarkRegion(b *testing.B) {
	for _, size := range []int64{64 << 20, 4 << 30} {
		path := RegionFile(b, size)
		r := opened(b)(OpenRegion(path))
		for range 2000 {
			offer(b, r, r, 2*PageSize)
		}
		b.Run(fmt.Sprintf("%dM/open", size>>20), func(b *testing.B) {
			for b.Loop() {
				other, err := OpenRegion(path)
				Check(b, err)
				Check(b, other.Close())
			}
		})
		b.Run(fmt.Sprintf("%dM/space and offer", size>>20), func(b *testing.B) {
			for b.Loop() {
				r.Space()
				p, _ := offer(b, r, r, 2*PageSize)
				Check(b, p.Close())
			}
		})
	}
}
