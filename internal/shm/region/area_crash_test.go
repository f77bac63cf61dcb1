package region

import (
	"testing"

	"github.com/xensock/xensock/internal/shm"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

// The victims of these tests release their areas, and their files unmap them, as the kernel would.

func TestOwnerOfAnAreaDiesAtEveryStep(t *testing.T) {
	for _, outlived := range []bool{false, true} {
		everyStep(t, func(path string, v *victim) {
			peer := openAs(t, testGuest(2, 2), path)
			var held shm.Area
			v.crash(path, func(*watchedFile) {
				r := v.attach(testGuest(1, 1))
				owned, ticket := offerArea(t, r)
				if outlived {
					held = mapArea(t, peer, ticket)
				}
				Check(t, owned.Release())
			})
			Check(t, openAs(t, testGuest(1, 1), path).Close())
			if held != nil {
				offerFilled(t, peer, areaPages, 1)
				WantFilled(t, held, secret)
			}
			Check(t, peer.Close())
			wantNothingLeft(t, path)
		})
	}
}

func TestLastHolderOfAnAreaDiesAtEveryStep(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		owner := openAs(t, testGuest(2, 2), path)
		_, ticket := offerArea(t, owner)
		v.crash(path, func(*watchedFile) {
			held := mapArea(t, v.attach(testGuest(1, 1)), ticket)
			Check(t, owner.Close())
			WantFilled(t, held, secret)
			Check(t, held.Release())
		})
		Check(t, owner.Close())
		inspect(t, testGuest(1, 1), path)
		wantNothingLeft(t, path)
	})
}

func TestSweeperOfAnAreaDiesAtEveryStep(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		owner, dead, living := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		_, abandoned := offerArea(t, owner)
		_, wanted := offerArea(t, owner)
		mapArea(t, dead, abandoned)
		held := mapArea(t, living, wanted)
		die(t, owner)
		die(t, dead)
		v.crash(path, func(*watchedFile) { v.attach(testGuest(1, 1)) })
		wantUsed(t, inspect(t, testGuest(1, 1), path).Space, areaPages)
		WantFilled(t, held, secret)
		Check(t, living.Close())
		wantNothingLeft(t, path)
	})
}

func TestAreaClosedDuringMap(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		owner := openAs(t, testGuest(1, 1), path)
		owned, ticket := offerArea(t, owner)
		var next shm.Pages
		v.run(path, func() {
			Check(t, owned.Close())
			next = offerFilled(t, owner, areaPages, 1)
		}, func(*watchedFile) {
			r := v.attach(testGuest(2, 2))
			held, err := r.MapArea(ticket, areaSize)
			if err == nil {
				WantFilled(t, held, secret)
				Check(t, held.Release())
			} else {
				WantError(t, err, shm.ErrStale)
			}
			Check(t, r.Close())
		})
		if next != nil {
			WantFilled(t, next, 1)
		}
		Check(t, owner.Close())
		wantNothingLeft(t, path)
	})
}

// At each step of an owner's life, the other holder leaves, and the freed pages are taken again.
func TestHoldersOfAnAreaLeaveTogether(t *testing.T) {
	everyStep(t, func(path string, v *victim) {
		peer := openAs(t, testGuest(2, 2), path)
		var held, next shm.Area
		v.run(path, func() {
			if held != nil {
				Check(t, held.Close())
			}
			Must(host.Scrub(path))
			next, _ = offerArea(t, peer)
		}, func(*watchedFile) {
			r := v.attach(testGuest(1, 1))
			owned, ticket := offerArea(t, r)
			held = mapArea(t, peer, ticket)
			WantFilled(t, held, secret)
			Check(t, owned.Release(), r.Close())
		})
		if next != nil {
			WantFilled(t, next, secret)
		}
		Check(t, peer.Close())
		wantNothingLeft(t, path)
	})
}
