package region

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

// A watchedFile lets a test stop a process between any two shared writes, and choose its inode.
type watchedFile struct {
	*device.File
	inode       [16]byte
	beforeWrite func()
	parts       []device.Part
}

func probe(path string) (*watchedFile, bool, error) {
	f, blank, err := device.Probe(path, true)
	if err != nil {
		return nil, false, err
	}
	return &watchedFile{File: f, inode: f.Inode(), beforeWrite: func() {}}, blank, nil
}

func (f *watchedFile) Inode() [16]byte { return f.inode }

func (f *watchedFile) CompareAndSwap(at layout.Index, from, to uint64) bool {
	f.beforeWrite()
	return f.File.CompareAndSwap(at, from, to)
}

func (f *watchedFile) Store(at layout.Index, value uint64) {
	f.beforeWrite()
	f.File.Store(at, value)
}

func (f *watchedFile) Increment(at layout.Index) uint64 {
	f.beforeWrite()
	return f.File.Increment(at)
}

func (f *watchedFile) ClearPage(offset int64) {
	f.beforeWrite()
	f.File.ClearPage(offset)
}

func (f *watchedFile) MapPart(offset int64, size int) (device.Part, error) {
	part, err := f.File.MapPart(offset, size)
	f.parts = append(f.parts, part)
	return part, err
}

// Close also unmaps the parts, which would keep the file's locks.
func (f *watchedFile) Close() (err error) {
	for _, part := range f.parts {
		err = errors.Join(err, unix.Munmap(part.Mapping))
	}
	return errors.Join(err, f.File.Close())
}

// A victim is a process that can be stopped just before any shared write.
type victim struct {
	t    *testing.T
	file *watchedFile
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
func (v *victim) run(path string, meanwhile func(), work func(*watchedFile)) {
	var err error
	v.file, _, err = probe(path)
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
func (v *victim) crash(path string, work func(*watchedFile)) {
	defer func() {
		if r := recover(); r != nil && r != (killed{}) {
			panic(r)
		}
		Check(v.t, v.file.Close())
	}()
	v.run(path, func() { panic(killed{}) }, work)
}

func (v *victim) attach(g *Guest) *Backend {
	r, err := g.attach(v.file)
	Check(v.t, err)
	return r
}

// wantPristine checks that r is alone, and can have every page.
func wantPristine(t *testing.T, r *Backend) {
	t.Helper()
	wantUsed(t, r.Space(), 0)
	Offer(t, r, r, int(r.Space().Total))
	if all, err := r.client.Processes.List(); err != nil || len(all) != 1 {
		t.Fatalf("processes %v, %v", all, err)
	}
	Check(t, r.Close())
}

func TestCrashFromFormatToRelease(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		v.crash(path, func(*watchedFile) {
			r := v.attach(testGuest(1, 1))
			mine, theirs := SharePages(t, r, r, 3*shm.PageSize)
			r.Space()
			Check(t, errors.Join(mine.Close(), theirs.Close()))
		})
		wantUsed(t, inspect(t, testGuest(1, 1), path).Space, 0)
		r := openAs(t, testGuest(1, 1), path)
		wantDomain(t, r, 1)
		if s := inspect(t, host, path); len(s.Guests) != 1 || s.Guests[0].Name != "vm1" || s.Guests[0].UUID != r.client.Kernel.UUID {
			t.Errorf("guests: %+v", s.Guests)
		}
		wantPristine(t, r)
	})
}

func TestCrashWhileCleaningUp(t *testing.T) {
	for name, next := range map[string]*Guest{"a sweep": testGuest(1, 1), "a reboot": testGuest(3, 1), "a reclaim": host} {
		t.Run(name, func(t *testing.T) {
			everyStep(t, func(path string, v *victim) {
				dead, peer := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
				Offer(t, dead, peer, 2*shm.PageSize)
				_, read := SharePages(t, dead, peer, 2*shm.PageSize)
				written, _ := SharePages(t, peer, dead, 2*shm.PageSize)
				peer.Space()
				die(t, dead)

				v.crash(path, func(f *watchedFile) {
					if next == host {
						_, err := Must(existing(f)).Reclaim(&host.Kernel, dead.client.Guest)
						Check(t, err)
					} else {
						v.attach(next)
					}
				})
				if next == host && peer.client.Guests.Slot(1) == dead.client.Guest {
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
		var rival *Backend
		v.run(path, func() { rival = openAs(t, testGuest(2, 0), path) }, func(*watchedFile) {
			r := v.attach(testGuest(1, 0))
			defer die(t, r)
			if rival != nil && (r.Identity().Scope != rival.Identity().Scope || r.client.Guest.Domain+rival.client.Guest.Domain != 3) {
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
				domain := make(chan shm.DomainID, 1)
				resume, paused := make(chan struct{}), make(chan struct{})
				rival := func() {
					f, _, err := probe(path)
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
						if err = errors.Join(err, f.Close()); err != nil {
							t.Error(err)
						}
						domain <- r.client.Guest.Domain
					}()
					select {
					case <-paused:
					case d := <-domain:
						domain <- d
					}
				}
				v.run(path, rival, func(*watchedFile) {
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
		Offer(t, dead, dead, 4*shm.PageSize)
		die(t, dead)
		var newcomer *Backend
		v.run(path, func() {
			newcomer = openAs(t, testGuest(1, 0), path)
			Offer(t, newcomer, newcomer, 6*shm.PageSize)
		}, func(*watchedFile) { die(t, v.attach(testGuest(1, 0))) })
		if newcomer != nil {
			wantUsed(t, newcomer.Space(), 6)
			Check(t, newcomer.Close())
		}
	})
}

func TestReclaimAtEveryStepOfALivingGuest(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		Check(t, openAs(t, testGuest(1, 0), path).Close())
		var heir *Backend
		v.run(path, func() {
			reclaim(t, path, 1)
			heir = openAs(t, testGuest(2, 0), path)
			SharePages(t, heir, heir, 2*shm.PageSize)
		}, func(*watchedFile) {
			r := v.attach(testGuest(1, 0))
			_, ticket, err := r.Offer(r.Identity(), 3*shm.PageSize)
			if err == nil {
				_, err = r.Map(r.Identity(), ticket, 3*shm.PageSize)
			}
			if heir != nil {
				WantError(t, err, nil)
				_, _, err = r.Offer(r.Identity(), shm.PageSize)
				WantError(t, err, shm.ErrDamaged, "taken for dead")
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
		p, ticket := Offer(t, peer, peer, 3*shm.PageSize)
		Fill(p, 1)
		v.run(path, func() {
			Check(t, p.Close())
			p, _ = Offer(t, peer, peer, 3*shm.PageSize)
		}, func(*watchedFile) {
			r := v.attach(testGuest(2, 0))
			if theirs, err := r.Map(peer.Identity(), ticket, 3*shm.PageSize); err == nil {
				WantFilled(t, theirs, 1)
			} else {
				WantError(t, err, shm.ErrStale)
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
				var theirs shm.Pages
				v.run(path, func() {
					theirs, _ = Offer(t, peer, peer, pages*shm.PageSize)
					Fill(theirs, 1)
					peer.Space()
				}, func(*watchedFile) {
					r := v.attach(testGuest(2, 0))
					defer die(t, r)
					Offer(t, r, r, 3*shm.PageSize)
					if theirs != nil {
						WantFilled(t, theirs, 1)
						wantUsed(t, peer.Space(), int64(3+pages))
					}
				})
			})
		})
	}
}
