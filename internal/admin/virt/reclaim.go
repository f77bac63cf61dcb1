package virt

import (
	"errors"
	"slices"

	"github.com/xensock/xensock/grant"
)

// leave frees the slot and the mark of a drained guest that cannot reach a region any more.
func leave(path string, vm [16]byte) error {
	status, err := grant.InspectRegion(path)
	if err != nil {
		return err
	}
	for _, g := range status.Guests {
		if g.UUID == vm && isVacant(g) {
			if _, err := reclaim(path, g); err != nil && !errors.Is(err, errReclaimed) {
				return err
			}
		}
	}
	return grant.ResumeRegion(path, vm)
}

// isVacant reports whether a guest has nothing in a region to come back to.
func isVacant(g grant.GuestStatus) bool { return g.Drained && g.Processes == 0 && !g.Self }

var errReclaimed = errors.New("another xsctl has just reclaimed it")

// reclaim tells apart the race between a migration and a Watcher.
func reclaim(path string, dead grant.GuestStatus) (freed int64, err error) {
	if freed, err = grant.ReclaimGuest(path, dead); err == nil {
		return freed, nil
	}
	now, failure := grant.InspectRegion(path)
	if failure == nil && !slices.ContainsFunc(now.Guests, func(g grant.GuestStatus) bool { return g.Domain == dead.Domain && g.BootID == dead.BootID }) {
		return 0, errReclaimed
	}
	return 0, err
}

func (s Store) forget(vm [16]byte, dryRun bool) error {
	regions, err := s.Regions()
	for _, r := range regions {
		if !dryRun && r.exists() {
			err = errors.Join(err, leave(r.Path, vm))
		}
	}
	return err
}
