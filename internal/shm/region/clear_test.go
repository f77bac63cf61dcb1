package region

import (
	"bytes"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/shm/region/alloc"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	"github.com/xensock/xensock/internal/sys/memmap"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

const secret = 0x5e

// dirtyPages counts the free pages and the held ones that are not all zeros. It reads
// the file as a guest that is attached later might.
func dirtyPages(t testing.TB, path string) (free, held int) {
	t.Helper()
	file := Contents(t, path)
	l, words := layout.For(int64(len(file))), memmap.Words(file)
	for page := range l.Pages {
		switch {
		case bytes.Equal(file[l.OffsetOf(page):][:shm.PageSize], make([]byte, shm.PageSize)):
		case layout.PageWord(words[l.PageAt(page)].Load()).Free():
			free++
		default:
			held++
		}
	}
	return free, held
}

func wantDirty(t testing.TB, path string, wantFree, wantHeld int) {
	t.Helper()
	if free, held := dirtyPages(t, path); free != wantFree || held != wantHeld {
		t.Fatalf("%d free pages and %d held ones have data, want %d and %d", free, held, wantFree, wantHeld)
	}
}

func wantFreePagesClear(t testing.TB, path string) {
	t.Helper()
	if free, _ := dirtyPages(t, path); free != 0 {
		t.Fatalf("%d free pages have data", free)
	}
}

func shareSecret(t testing.TB, from, to shm.Backend, pages int) (mine, theirs shm.Pages) {
	t.Helper()
	mine, theirs = SharePages(t, from, to, pages*shm.PageSize)
	Fill(mine, secret)
	return mine, theirs
}

func offerFilled(t testing.TB, r *Backend, pages int, b byte) shm.Pages {
	t.Helper()
	p, _ := Offer(t, r, r, pages*shm.PageSize)
	Fill(p, b)
	return p
}

// leaveUncleared frees pages with data in them, as earlier releases do.
func leaveUncleared(t testing.TB, r *Backend, p shm.Pages) {
	t.Helper()
	delete(r.open, p.(*pages))
	Check(t, r.client.PageTable.Undo(p.(*pages).extent, layout.Owner, r.client.Process.ID))
}

func TestTheLastHolderClears(t *testing.T) {
	path := RegionFile(t, 1<<20)
	a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	for _, ownerFirst := range []bool{true, false} {
		first, last := shareSecret(t, a, b, 3)
		if !ownerFirst {
			first, last = last, first
		}
		Check(t, first.Close())
		WantFilled(t, last, secret)
		Check(t, last.Close())
		wantDirty(t, path, 0, 0)
	}
	Check(t, offerFilled(t, a, 2, secret).Close())
	wantDirty(t, path, 0, 0)
}

func TestCloseClearsRingsCardsAndMailboxes(t *testing.T) {
	path := RegionFile(t, 1<<20)
	a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	shareSecret(t, a, b, 2)
	Check(t, a.Publish(procstatus.Status{PID: 1}.Encode()))
	box := Must(Must(a.Directory()).Listen(80))
	Must(box.Fill(0, func(page []byte) { page[0] = secret }))
	lane, _, err := Must(b.Directory()).Take(1, 80)
	Check(t, err)
	wantDirty(t, path, 0, 5)

	Check(t, a.Close())
	Fill(lane, secret) // a caller writes its page, even after the listener has gone
	wantDirty(t, path, 0, 3)
	Check(t, b.Close())
	wantDirty(t, path, 0, 0)
}

func TestAShorterCardLeavesNothingOfTheLonger(t *testing.T) {
	r := openAs(t, testGuest(1, 1), RegionFile(t, 1<<20))
	Check(t, r.Publish([]byte("a card with a peer's address")), r.Publish([]byte("a card")))
	if got := bytes.TrimRight(r.statusPage.mem, "\x00"); string(got) != "a card" {
		t.Errorf("the page holds %q", got)
	}
}

func TestEverySweepClears(t *testing.T) {
	for name, sweep := range map[string]func(t *testing.T, path string, neighbour *Backend){
		"open":    func(t *testing.T, path string, _ *Backend) { openAs(t, testGuest(1, 1), path) },
		"close":   func(t *testing.T, _ string, r *Backend) { Check(t, r.Close()) },
		"status":  func(t *testing.T, path string, _ *Backend) { inspect(t, testGuest(1, 1), path) },
		"reboot":  func(t *testing.T, path string, _ *Backend) { openAs(t, testGuest(3, 1), path) },
		"reclaim": func(t *testing.T, path string, _ *Backend) { reclaim(t, path, 1) },
		"status after a reboot": func(t *testing.T, path string, _ *Backend) {
			inspect(t, testGuest(3, 1), path)
		},
		"no space": func(t *testing.T, _ string, r *Backend) {
			WantError(t, Second(r.client.Allocate(r.client.Pages)), shm.ErrNoSpace)
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := RegionFile(t, 1<<20)
			dead, neighbour := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(1, 1), path)
			peer := openAs(t, testGuest(2, 2), path)
			offerFilled(t, dead, 1, secret)
			shareSecret(t, dead, dead, 2)
			written, _ := shareSecret(t, peer, dead, 3)
			_, unread := shareSecret(t, dead, peer, 4)
			Check(t, written.Close())
			die(t, dead)
			wantDirty(t, path, 0, 10)

			sweep(t, path, neighbour)
			wantDirty(t, path, 0, 4)
			WantFilled(t, unread, secret)
			Check(t, unread.Close())
			wantDirty(t, path, 0, 0)
			wantUsed(t, peer.Space(), 0)
			for _, g := range Must(host.Inspect(path)).Guests {
				if g.Domain > 2 {
					t.Errorf("the sweep kept domain %d", g.Domain)
				}
			}
		})
	}
}

func TestCrashWhileClearingOwnPages(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		v.crash(path, func(*watchedFile) {
			r := v.attach(testGuest(1, 1))
			mine, theirs := shareSecret(t, r, r, 2)
			Check(t, mine.Close(), theirs.Close(), offerFilled(t, r, 2, secret).Close())
		})
		wantFreePagesClear(t, path)
		inspect(t, testGuest(1, 1), path)
		wantDirty(t, path, 0, 0)
	})
}

// cleaners are the ways to sweep the pages of a dead process in domain 1.
var cleaners = map[string]struct {
	guest *Guest
	work  func(g *Guest, f *watchedFile, dead alloc.GuestSlot) error
}{
	"its own guest": {testGuest(1, 1), func(g *Guest, f *watchedFile, _ alloc.GuestSlot) error {
		return Must(existing(f)).SweepAll(&g.Kernel)
	}},
	"the host": {host, func(g *Guest, f *watchedFile, dead alloc.GuestSlot) error {
		Must(existing(f)).Guests.Vacate(dead)
		return Second(Must(existing(f)).Scrub(&g.Kernel))
	}},
}

func TestCrashWhileClearingForTheDead(t *testing.T) {
	for name, c := range cleaners {
		t.Run(name, func(t *testing.T) {
			everyStep(t, func(path string, v *victim) {
				dead := openAs(t, testGuest(1, 1), path)
				shareSecret(t, dead, dead, 2)
				die(t, dead)
				v.crash(path, func(f *watchedFile) { Check(t, c.work(c.guest, f, dead.client.Guest)) })
				wantFreePagesClear(t, path)

				if s := inspect(t, c.guest, path); len(s.Guests) > 1 {
					t.Fatalf("guests: %+v", s.Guests)
				}
				wantPristine(t, openAs(t, testGuest(1, 1), path))
				wantDirty(t, path, 0, 0)
			})
		})
	}
}

// takeLowPages takes, one at a time, whichever of the pages in question are free.
func takeLowPages(t *testing.T, r *Backend) (taken []shm.Pages) {
	for range 6 {
		taken = append(taken, offerFilled(t, r, 1, 1))
	}
	return taken
}

func TestAPausedCleanerSparesNewOwners(t *testing.T) {
	for name, c := range cleaners {
		t.Run(name, func(t *testing.T) {
			everyStep(t, func(path string, v *victim) {
				dead, heir := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
				shareSecret(t, dead, dead, 2)
				if c.guest == host {
					leaveUncleared(t, dead, offerFilled(t, dead, 2, secret))
				}
				die(t, dead)
				var taken []shm.Pages
				v.run(path, func() {
					inspect(t, c.guest, path)
					inspect(t, testGuest(2, 2), path)
					taken = takeLowPages(t, heir)
				}, func(f *watchedFile) { Check(t, c.work(c.guest, f, dead.client.Guest), f.Close()) })

				for _, p := range taken {
					WantFilled(t, p, 1)
				}
				wantDirty(t, path, 0, len(taken))
				wantUsed(t, heir.Space(), int64(len(taken)))
				Check(t, heir.Close())
			})
		})
	}
}

func TestBothEndsLetGoAtOnce(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(2, 2), path)
		var theirs shm.Pages
		var taken []shm.Pages
		v.run(path, func() {
			if theirs != nil {
				Check(t, theirs.Close())
				taken = takeLowPages(t, peer)
			}
		}, func(*watchedFile) {
			r := v.attach(testGuest(1, 1))
			_, theirs = shareSecret(t, r, peer, 3)
			Check(t, r.Close(), theirs.Close())
		})
		for _, p := range taken {
			WantFilled(t, p, 1)
		}
		wantDirty(t, path, 0, len(taken))
		Check(t, peer.Close())
	})
}

func TestMapDuringClearingGetsAllOrNothing(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(2, 2), path)
		var ticket shm.Ticket
		var theirs shm.Pages
		v.run(path, func() {
			theirs, _ = peer.Map(peer.Identity(), ticket, 2*shm.PageSize)
		}, func(*watchedFile) {
			r := v.attach(testGuest(1, 1))
			var mine shm.Pages
			mine, ticket = Offer(t, r, peer, 2*shm.PageSize)
			Fill(mine, secret)
			Check(t, r.Close())
		})
		if theirs != nil {
			WantFilled(t, theirs, secret)
		}
		Check(t, peer.Close())
		wantDirty(t, path, 0, 0)
	})
}

func TestAMapThatFailsHalfWayClears(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(2, 2), path)
		p, ticket := Offer(t, peer, peer, 3*shm.PageSize)
		Fill(p, secret)
		v.run(path, func() { Check(t, p.Close()) }, func(*watchedFile) {
			r := v.attach(testGuest(1, 1))
			if _, err := r.Map(peer.Identity(), ticket, 3*shm.PageSize); !errors.Is(err, shm.ErrStale) {
				Check(t, err)
			}
			Check(t, r.Close())
		})
		Check(t, peer.Close())
		wantDirty(t, path, 0, 0)
	})
}

func TestAWronglyReclaimedGuestClearsNothing(t *testing.T) {
	path := RegionFile(t, 1<<20)
	sleeper, heir := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
	offerFilled(t, sleeper, 2, secret)
	reclaim(t, path, 1)
	p := offerFilled(t, heir, 2, 1)
	WantError(t, sleeper.Close(), shm.ErrDamaged)
	WantFilled(t, p, 1)
}

func TestClearingHoldsUpOnlyClose(t *testing.T) {
	path := RegionFile(t, 1<<20)
	f, _, err := probe(path)
	Check(t, err)
	r := Must(testGuest(1, 1).attach(f))
	defer r.Close()
	first, last := shareSecret(t, r, r, 1)
	Check(t, first.Close())
	closed := make(chan error)
	f.beforeWrite = func() {
		f.beforeWrite = func() {}
		if !r.mu.TryLock() {
			t.Error("a page is cleared under the back end's mutex")
			return
		}
		r.mu.Unlock()
		go func() { closed <- r.Close() }()
		Eventually(t, "Close has begun", func() bool { return r.Space().Free == 0 })
	}
	Check(t, last.Close()) // faults if Close has unmapped the region
	if !t.Failed() {
		Check(t, <-closed)
	}
	wantDirty(t, path, 0, 0)
}

func TestATableFullOfTheDeadIsSwept(t *testing.T) {
	path := RegionFile(t, 1<<20)
	dead := openAs(t, testGuest(1, 1), path)
	shareSecret(t, dead, dead, 2)
	for id := layout.ProcessID(2); id <= layout.MaxProcesses; id++ {
		dead.client.Words[layout.ProcessAt(id)].Store(uint64(dead.client.Process.Word))
	}
	die(t, dead)
	r := openAs(t, testGuest(1, 1), path)
	wantDirty(t, path, 0, 0)
	wantPristine(t, r)
}

func TestATemporarySlotCannotBeReclaimedFromItsOwnMachine(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	f, _, err := probe(path)
	Check(t, err)
	defer f.Close()
	tried := false
	f.beforeWrite = func() {
		if tried || r.client.Guests.Slot(layout.MaxGuests).Word.State() != layout.SlotLive {
			return
		}
		tried = true
		wantDomain(t, openAs(t, testGuest(2, 2), path), 2)
		visitor := inspect(t, host, path).Guests[2]
		WantError(t, Second(host.Reclaim(path, visitor)), nil, "domain 255", "clearing pages")
	}
	Must(Must(existing(f)).Scrub(&host.Kernel))
	if !tried {
		t.Error("the host took no temporary slot")
	}
}

func TestScrubClearsOnlyFreePages(t *testing.T) {
	const size = 16 << 20
	path := RegionFile(t, size)
	if cleared := Must(This().Scrub(path)); cleared != 0 || device.HasMagic(path) {
		t.Errorf("%d bytes of a blank region were cleared, or it was formatted", cleared)
	}
	r := openAs(t, testGuest(1, 1), path)
	old, kept := offerFilled(t, r, 3, secret), offerFilled(t, r, 2, 1)
	leaveUncleared(t, r, old)
	wantDirty(t, path, 3, 2)

	Check(t, This().Drain(path, [16]byte{}))
	WantError(t, Second(This().Scrub(path)), shm.ErrDrained)
	Check(t, This().Resume(path, [16]byte{}))
	wantDirty(t, path, 3, 2)

	if cleared := Must(This().Scrub(path)); cleared != 3*shm.PageSize {
		t.Errorf("cleared %d bytes", cleared)
	}
	wantDirty(t, path, 0, 2)
	WantFilled(t, kept, 1)
	wantUsed(t, r.Space(), 2)
	var st unix.Stat_t
	Check(t, unix.Stat(path, &st))
	if st.Blocks*512 > size/2 {
		t.Errorf("the sparse file has grown to %d blocks", st.Blocks)
	}
}

func TestADeviceIsScrubbedThroughItsMapping(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	p, _ := Offer(t, r, r, 3*shm.PageSize)
	p.Bytes()[2*shm.PageSize-1] = secret
	leaveUncleared(t, r, p)
	f := Must(device.Open(path, true))
	defer f.Close()
	f.Mapping = shm.MappedSysfs
	if cleared := Must(Must(existing(f)).Scrub(r.client.Kernel)); cleared != shm.PageSize {
		t.Errorf("cleared %d bytes", cleared)
	}
	wantDirty(t, path, 0, 0)
}
