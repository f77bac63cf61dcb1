package grant

import (
	"errors"
	"fmt"
	"os"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// A victim is a process that can be stopped just before any shared write.
type victim struct {
	t    *testing.T
	file *regionFile
	step int
	at   int
}

type killed struct{}

// everyStep runs test with a victim that is stopped at its first write, then
// with one that is stopped at its second, and so on until one gets through.
func everyStep(t *testing.T, test func(path string, v *victim)) {
	for at := 1; ; at++ {
		v := &victim{t: t, at: at}
		path := RegionFile(t, 1<<20)
		test(path, v)
		if t.Failed() || v.step == 0 {
			t.Fatalf("at step %d, of %d taken", at, v.step)
		}
		Check(t, os.Remove(path))
		if v.step < at {
			return
		}
	}
}

// run gives the victim's file to work, and calls meanwhile at the chosen step.
func (v *victim) run(path string, meanwhile func(), work func(*regionFile)) {
	var err error
	v.file, _, err = probeRegion(path, true)
	Check(v.t, err)
	v.file.beforeWrite = func() {
		v.step++
		if v.step == v.at {
			meanwhile()
		}
	}
	work(v.file)
}

// crash is run, with death at the chosen step or else at the end of work.
func (v *victim) crash(path string, work func(*regionFile)) {
	defer func() {
		if r := recover(); r != nil && r != (killed{}) {
			panic(r)
		}
		Check(v.t, v.file.close())
	}()
	v.run(path, func() { panic(killed{}) }, work)
}

func (v *victim) attach(g *guest) *region {
	r, err := g.attach(v.file)
	Check(v.t, err)
	return r
}

// wantPristine checks that r is alone, and can have every page.
func wantPristine(t *testing.T, r *region) {
	t.Helper()
	wantUsed(t, r.Space(), 0)
	offer(t, r, r, int(r.Space().Total))
	if all, err := r.tables.processes(); err != nil || len(all) != 1 {
		t.Fatalf("processes %v, %v", all, err)
	}
	Check(t, r.Close())
}

func TestCrashFromFormatToRelease(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		v.crash(path, func(*regionFile) {
			r := v.attach(testGuest(1, 1))
			mine, theirs := share(t, r, r, 3*PageSize)
			r.Space()
			Check(t, errors.Join(mine.Close(), theirs.Close()))
		})
		wantUsed(t, inspect(t, testGuest(1, 1), path).Space, 0)
		r := openAs(t, testGuest(1, 1), path)
		wantDomain(t, r, 1)
		if s := inspect(t, host, path); len(s.Guests) != 1 || s.Guests[0].Name != "vm1" || s.Guests[0].UUID != r.guest.uuid {
			t.Errorf("guests: %+v", s.Guests)
		}
		wantPristine(t, r)
	})
}

func TestCrashWhileCleaningUp(t *testing.T) {
	for name, next := range map[string]*guest{"a sweep": testGuest(1, 1), "a reboot": testGuest(3, 1), "a reclaim": host} {
		t.Run(name, func(t *testing.T) {
			everyStep(t, func(path string, v *victim) {
				dead, peer := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
				offer(t, dead, peer, 2*PageSize)
				_, read := share(t, dead, peer, 2*PageSize)
				written, _ := share(t, peer, dead, 2*PageSize)
				peer.Space()
				die(t, dead)

				v.crash(path, func(f *regionFile) {
					if next == host {
						_, err := host.reclaimIn(f, dead.home)
						Check(t, err)
					} else {
						v.attach(next)
					}
				})
				if next == host && peer.tables.guest(1) == dead.home {
					reclaim(t, path, 1)
				}
				Check(t, openAs(t, next, path).Close())
				wantUsed(t, peer.Space(), 4)
				Check(t, errors.Join(read.Close(), written.Close()))
				wantPristine(t, peer)
			})
		})
	}
}

func TestRivalFormattersAgree(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		var rival *region
		v.run(path, func() { rival = openAs(t, testGuest(2, 0), path) }, func(*regionFile) {
			r := v.attach(testGuest(1, 0))
			defer die(t, r)
			if rival != nil && (r.Identity().Scope != rival.Identity().Scope || r.home.domain+rival.home.domain != 3) {
				t.Errorf("%+v and %+v", r.Identity(), rival.Identity())
			}
		})
	})
}

// Root aims for the slot of the previous boot, and an ordinary user for a free one.
func TestRivalProcessesGetOneDomain(t *testing.T) {
	for _, uuid := range []byte{0, 1} {
		for pause := 1; pause <= 4; pause++ {
			everyStep(t, func(path string, v *victim) {
				die(t, openAs(t, testGuest(1, 1), path))
				domain := make(chan DomainID, 1)
				resume, paused := make(chan struct{}), make(chan struct{})
				rival := func() {
					f, _, err := probeRegion(path, true)
					Check(t, err)
					steps := 0
					f.beforeWrite = func() {
						steps++
						if steps == pause {
							close(paused)
							<-resume
						}
					}
					go func() {
						r, err := testGuest(2, 1-uuid).attach(f)
						if err = errors.Join(err, f.close()); err != nil {
							t.Error(err)
						}
						domain <- r.home.domain
					}()
					select {
					case <-paused:
					case d := <-domain:
						domain <- d
					}
				}
				v.run(path, rival, func(*regionFile) {
					r := v.attach(testGuest(2, uuid))
					defer die(t, r)
					close(resume)
					if v.step >= v.at {
						wantDomain(t, r, <-domain)
						if s := inspect(t, host, path); len(s.Guests) != 1 {
							t.Errorf("guests: %+v", s.Guests)
						}
					}
				})
			})
		}
	}
}

// A sweeper that wakes up must not take the slot's new tenant for the old one.
func TestSlowSweeperSparesNewcomers(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		dead := openAs(t, testGuest(1, 0), path)
		offer(t, dead, dead, 4*PageSize)
		die(t, dead)
		var newcomer *region
		v.run(path, func() {
			newcomer = openAs(t, testGuest(1, 0), path)
			offer(t, newcomer, newcomer, 6*PageSize)
		}, func(*regionFile) { die(t, v.attach(testGuest(1, 0))) })
		if newcomer != nil {
			wantUsed(t, newcomer.Space(), 6)
			Check(t, newcomer.Close())
		}
	})
}

func TestReclaimAtEveryStepOfALivingGuest(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		Check(t, openAs(t, testGuest(1, 0), path).Close())
		var heir *region
		v.run(path, func() {
			reclaim(t, path, 1)
			heir = openAs(t, testGuest(2, 0), path)
			share(t, heir, heir, 2*PageSize)
		}, func(*regionFile) {
			r := v.attach(testGuest(1, 0))
			_, ticket, err := r.Offer(r.Identity(), 3*PageSize)
			if err == nil {
				_, err = r.Map(r.Identity(), ticket, 3*PageSize)
			}
			if heir != nil {
				wantError(t, err, nil)
				_, _, err = r.Offer(r.Identity(), PageSize)
				wantError(t, err, ErrDamaged, "taken for dead")
			}
			r.Close()
		})
		if heir != nil {
			wantUsed(t, heir.Space(), 2)
			Check(t, heir.Close())
			wantPristine(t, openAs(t, testGuest(2, 0), path))
		}
	})
}

func TestOfferClosedDuringMap(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(1, 0), path)
		p, ticket := offer(t, peer, peer, 3*PageSize)
		fill(p, 1)
		v.run(path, func() {
			Check(t, p.Close())
			p, _ = offer(t, peer, peer, 3*PageSize)
		}, func(*regionFile) {
			r := v.attach(testGuest(2, 0))
			if theirs, err := r.Map(peer.Identity(), ticket, 3*PageSize); err == nil {
				wantFilled(t, theirs, 1)
			} else {
				wantError(t, err, errStale)
			}
			Check(t, r.Close())
		})
		Check(t, p.Close())
		wantPristine(t, peer)
	})
}

func TestRivalClaimsDoNotOverlap(t *testing.T) {
	for _, pages := range []int{1, 5} {
		t.Run(fmt.Sprint(pages), func(t *testing.T) {
			everyStep(t, func(path string, v *victim) {
				peer := openAs(t, testGuest(1, 0), path)
				var theirs Pages
				v.run(path, func() {
					theirs, _ = offer(t, peer, peer, pages*PageSize)
					fill(theirs, 1)
					peer.Space()
				}, func(*regionFile) {
					r := v.attach(testGuest(2, 0))
					defer die(t, r)
					offer(t, r, r, 3*PageSize)
					if theirs != nil {
						wantFilled(t, theirs, 1)
						wantUsed(t, peer.Space(), int64(3+pages))
					}
				})
			})
		})
	}
}
