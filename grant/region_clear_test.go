package grant

import (
	"bytes"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
)

const secret = 0x5e

// dirtyPages counts the free pages and the held ones that are not all zeros. It reads
// the file as a guest that is attached later might.
func dirtyPages(t testing.TB, path string) (free, held int) {
	t.Helper()
	file := contents(t, path)
	l, words := layoutFor(int64(len(file))), wordsOf(file)
	for page := range l.pages {
		switch {
		case bytes.Equal(file[l.offsetOf(page):][:PageSize], zeroPage[:]):
		case pageWord(words[l.pageAt(page)].Load()).free():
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

func shareSecret(t testing.TB, from, to Backend, pages int) (mine, theirs Pages) {
	t.Helper()
	mine, theirs = share(t, from, to, pages*PageSize)
	fill(mine, secret)
	return mine, theirs
}

func offerFilled(t testing.TB, r *region, pages int, b byte) Pages {
	t.Helper()
	p, _ := offer(t, r, r, pages*PageSize)
	fill(p, b)
	return p
}

// leaveUncleared frees pages with data in them, as earlier releases do.
func leaveUncleared(t testing.TB, r *region, p Pages) {
	t.Helper()
	delete(r.open, p.(*regionPages))
	Check(t, r.tables.giveBack(p.(*regionPages).extent, owner, r.self.id))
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
		wantFilled(t, last, secret)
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
	Check(t, a.Show(procstatus.Card{PID: 1}.Encode()))
	box := Must(a.Post(80))
	Must(box.Stock(0, func(page []byte) { page[0] = secret }))
	lane, _, err := b.Take(1, 80)
	Check(t, err)
	wantDirty(t, path, 0, 5)

	Check(t, a.Close())
	fill(lane, secret) // a caller writes its page, even after the listener has gone
	wantDirty(t, path, 0, 3)
	Check(t, b.Close())
	wantDirty(t, path, 0, 0)
}

func TestAShorterCardLeavesNothingOfTheLonger(t *testing.T) {
	r := openAs(t, testGuest(1, 1), RegionFile(t, 1<<20))
	Check(t, r.Show([]byte("a card with a peer's address")), r.Show([]byte("a card")))
	if got := bytes.TrimRight(r.card.mem, "\x00"); string(got) != "a card" {
		t.Errorf("the page holds %q", got)
	}
}

func TestEverySweepClears(t *testing.T) {
	for name, sweep := range map[string]func(t *testing.T, path string, neighbour *region){
		"open":    func(t *testing.T, path string, _ *region) { openAs(t, testGuest(1, 1), path) },
		"close":   func(t *testing.T, _ string, r *region) { Check(t, r.Close()) },
		"status":  func(t *testing.T, path string, _ *region) { inspect(t, testGuest(1, 1), path) },
		"reboot":  func(t *testing.T, path string, _ *region) { openAs(t, testGuest(3, 1), path) },
		"reclaim": func(t *testing.T, path string, _ *region) { reclaim(t, path, 1) },
		"status after a reboot": func(t *testing.T, path string, _ *region) {
			inspect(t, testGuest(3, 1), path)
		},
		"no space": func(t *testing.T, _ string, r *region) {
			wantError(t, Second(r.claim(r.tables.pages)), ErrNoSpace)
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
			wantFilled(t, unread, secret)
			Check(t, unread.Close())
			wantDirty(t, path, 0, 0)
			wantUsed(t, peer.Space(), 0)
			for _, g := range Must(host.inspect(path)).Guests {
				if g.Domain > 2 {
					t.Errorf("the sweep kept domain %d", g.Domain)
				}
			}
		})
	}
}

func TestCrashWhileClearingOwnPages(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		v.crash(path, func(*regionFile) {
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
	guest *guest
	work  func(g *guest, f *regionFile, dead guestSlot) error
}{
	"its own guest": {testGuest(1, 1), func(g *guest, f *regionFile, _ guestSlot) error {
		return Must(f.existing()).sweep(g, 0, true)
	}},
	"the host": {host, func(g *guest, f *regionFile, dead guestSlot) error {
		Must(f.existing()).vacate(dead)
		return Second(g.scrub(f))
	}},
}

func TestCrashWhileClearingForTheDead(t *testing.T) {
	for name, c := range cleaners {
		t.Run(name, func(t *testing.T) {
			everyStep(t, func(path string, v *victim) {
				dead := openAs(t, testGuest(1, 1), path)
				shareSecret(t, dead, dead, 2)
				die(t, dead)
				v.crash(path, func(f *regionFile) { Check(t, c.work(c.guest, f, dead.home)) })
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
func takeLowPages(t *testing.T, r *region) (taken []Pages) {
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
				var taken []Pages
				v.run(path, func() {
					inspect(t, c.guest, path)
					inspect(t, heir.guest, path)
					taken = takeLowPages(t, heir)
				}, func(f *regionFile) { Check(t, c.work(c.guest, f, dead.home), f.close()) })

				for _, p := range taken {
					wantFilled(t, p, 1)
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
		var theirs Pages
		var taken []Pages
		v.run(path, func() {
			if theirs != nil {
				Check(t, theirs.Close())
				taken = takeLowPages(t, peer)
			}
		}, func(*regionFile) {
			r := v.attach(testGuest(1, 1))
			_, theirs = shareSecret(t, r, peer, 3)
			Check(t, r.Close(), theirs.Close())
		})
		for _, p := range taken {
			wantFilled(t, p, 1)
		}
		wantDirty(t, path, 0, len(taken))
		Check(t, peer.Close())
	})
}

func TestMapDuringClearingGetsAllOrNothing(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(2, 2), path)
		var ticket Ticket
		var theirs Pages
		v.run(path, func() {
			theirs, _ = peer.Map(peer.Identity(), ticket, 2*PageSize)
		}, func(*regionFile) {
			r := v.attach(testGuest(1, 1))
			var mine Pages
			mine, ticket = offer(t, r, peer, 2*PageSize)
			fill(mine, secret)
			Check(t, r.Close())
		})
		if theirs != nil {
			wantFilled(t, theirs, secret)
		}
		Check(t, peer.Close())
		wantDirty(t, path, 0, 0)
	})
}

func TestAMapThatFailsHalfWayClears(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(2, 2), path)
		p, ticket := offer(t, peer, peer, 3*PageSize)
		fill(p, secret)
		v.run(path, func() { Check(t, p.Close()) }, func(*regionFile) {
			r := v.attach(testGuest(1, 1))
			if _, err := r.Map(peer.Identity(), ticket, 3*PageSize); !errors.Is(err, errStale) {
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
	wantError(t, sleeper.Close(), ErrDamaged)
	wantFilled(t, p, 1)
}

func TestClearingHoldsUpOnlyClose(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	first, last := shareSecret(t, r, r, 1)
	Check(t, first.Close())
	closed := make(chan error)
	r.tables.beforeWrite = func() {
		r.tables.beforeWrite = nil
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
	for id := processID(2); id <= maxProcesses; id++ {
		dead.tables.words[processAt(id)].Store(uint64(dead.self.word))
	}
	die(t, dead)
	r := openAs(t, testGuest(1, 1), path)
	wantDirty(t, path, 0, 0)
	wantPristine(t, r)
}

func TestAVisitorCannotBeReclaimedFromItsOwnMachine(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 1), path)
	Check(t, r.tables.withCleaner(host, func(*cleaner) error {
		wantDomain(t, openAs(t, testGuest(2, 2), path), 2)
		visitor := inspect(t, host, path).Guests[2]
		wantError(t, Second(host.reclaim(path, visitor)), nil, "domain 255", "clearing pages")
		return nil
	}))
}

func TestScrubClearsOnlyFreePages(t *testing.T) {
	const size = 16 << 20
	path := RegionFile(t, size)
	if cleared := Must(ScrubRegion(path)); cleared != 0 || hasMagic(path) {
		t.Errorf("%d bytes of a blank region were cleared, or it was formatted", cleared)
	}
	r := openAs(t, testGuest(1, 1), path)
	old, kept := offerFilled(t, r, 3, secret), offerFilled(t, r, 2, 1)
	leaveUncleared(t, r, old)
	wantDirty(t, path, 3, 2)

	Check(t, DrainRegion(path, [16]byte{}))
	wantError(t, Second(ScrubRegion(path)), ErrDrained)
	Check(t, ResumeRegion(path, [16]byte{}))
	wantDirty(t, path, 3, 2)

	if cleared := Must(ScrubRegion(path)); cleared != 3*PageSize {
		t.Errorf("cleared %d bytes", cleared)
	}
	wantDirty(t, path, 0, 2)
	wantFilled(t, kept, 1)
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
	p, _ := offer(t, r, r, 3*PageSize)
	p.Bytes()[2*PageSize-1] = secret
	leaveUncleared(t, r, p)
	f := Must(openRegionFile(path, true))
	defer f.close()
	f.device = true
	if cleared := Must(r.guest.scrub(f)); cleared != PageSize {
		t.Errorf("cleared %d bytes", cleared)
	}
	wantDirty(t, path, 0, 0)
}
