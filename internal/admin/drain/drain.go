// Package drain takes shared memory away from a guest's processes, from inside
// that guest, and gives it back. Their links go on over TCP meanwhile.
package drain

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/sys/xen"
)

const pollInterval = 100 * time.Millisecond

// Start drains this guest's regions, or else the ones named, and Xen. It returns
// once every process has let go. If ctx ends first, it names those that have
// not, and undoes the drain.
func Start(ctx context.Context, regions ...string) error {
	regions, err := regionsToDrain(regions)
	if err != nil {
		return err
	}
	err = applyToAll(regions, grant.DrainRegion, grant.DrainXen)
	if err == nil {
		err = Wait(ctx, func() ([]string, error) { return holdersHere(regions, grant.InspectRegion) })
	}
	if err == nil && xen.Present() {
		// A process that was killed meanwhile has left Xen's interlock set.
		err = grant.DrainXen()
	}
	if err != nil {
		return errors.Join(err, applyToAll(regions, grant.ResumeRegion, grant.ResumeXen))
	}
	return nil
}

// End undoes Start. Links move back within about a second, and it does not wait.
func End(regions ...string) error {
	regions, err := regionsToDrain(regions)
	if err != nil {
		return err
	}
	return applyToAll(regions, grant.ResumeRegion, grant.ResumeXen)
}

// DryRun names the processes that would have to let go of shared memory, and drains nothing.
func DryRun(regions ...string) ([]string, error) {
	regions, err := regionsToDrain(regions)
	if err != nil {
		return nil, err
	}
	return holdersHere(regions, Inspect)
}

// Inspect is [grant.InspectRegion], but writes nothing while this guest is drained. A drained
// guest may be migrated at any moment, and the rest of the write would then land in another
// host's region.
func Inspect(path string) (grant.RegionStatus, error) {
	if s, err := grant.ObserveRegion(path); err == nil && s.Drained {
		return s, nil
	}
	return grant.InspectRegion(path)
}

// regionsToDrain returns the named regions, or else all of this guest's. It fails unless the
// caller can see every process that may use them.
func regionsToDrain(named []string) (regions []string, err error) {
	devices := grant.RegionDevices()
	switch {
	case len(named) == 0 && len(devices) == 0 && !xen.Present():
		return nil, fmt.Errorf("%w: this machine has no region and is no Xen domain (run this inside the guest, or name a domain)", grant.ErrAbsent)
	case os.Geteuid() != 0 && (len(named) == 0 || xen.Present()):
		return nil, errors.New("only root sees all of a guest's processes and regions (run this with sudo)")
	case len(named) > 0:
		return named, nil
	}
	// A device that is neither formatted nor damaged is blank, or another program's.
	return slices.DeleteFunc(devices, func(path string) bool {
		s, err := grant.ObserveRegion(path)
		return !s.Formatted && !errors.Is(err, grant.ErrDamaged)
	}), nil
}

// applyToAll calls region for each region, and grants if this is a Xen domain.
func applyToAll(regions []string, region func(string, [16]byte) error, grants func() error) (err error) {
	for _, path := range regions {
		err = errors.Join(err, region(path, [16]byte{}))
	}
	if xen.Present() {
		err = errors.Join(err, grants())
	}
	return err
}

// Wait calls holders until it names nobody. If ctx ends first, the error names them.
func Wait(ctx context.Context, holders func() ([]string, error)) error {
	for {
		names, err := holders()
		if err != nil || len(names) == 0 {
			return err
		}
		if !syncx.Sleep(ctx, pollInterval) {
			return fmt.Errorf("shared memory is still held by %s (a process cannot let go while it or a peer is stopped: continue or end it, or allow more time): %w", strings.Join(names, "; "), context.Cause(ctx))
		}
	}
}

func holdersHere(regions []string, inspect func(string) (grant.RegionStatus, error)) (names []string, err error) {
	for _, path := range regions {
		s, err := inspect(path)
		if err != nil {
			return nil, err
		}
		names = append(names, Holders(s, func(g grant.GuestStatus) bool { return g.Self })...)
	}
	if !xen.Present() {
		return names, nil
	}
	// Those without a status come first, since a process publishes its status only after it
	// has opened the device.
	others, err := procstatus.Without(xen.AllocatorDevice)
	if err != nil {
		return nil, err
	}
	for _, c := range others {
		names = append(names, fmt.Sprintf("%v, which uses grants by itself, and does not hear of drains", c))
	}
	statuses, err := procstatus.OfThisGuest()
	for _, c := range statuses {
		if slices.Contains(c.Holds, grant.Xen.String()) {
			names = append(names, describe(c))
		}
	}
	return names, err
}

// Holders names the processes that have a region open, in the guests that match.
// The names are safe to print.
func Holders(s grant.RegionStatus, match func(grant.GuestStatus) bool) (names []string) {
	for _, g := range s.Guests {
		for _, p := range s.Processes {
			if p.Domain != g.Domain || !match(g) {
				continue
			}
			if c, err := procstatus.Decode(p.Card); err == nil {
				names = append(names, fmt.Sprintf("in %q, %s", g.Name, describe(c)))
			} else {
				names = append(names, fmt.Sprintf("in %q, a process that shows no name (lsof finds it by the region's device)", g.Name))
			}
		}
	}
	return names
}

func describe(c procstatus.Status) string {
	if c.Obstacle != "" {
		return fmt.Sprintf("%v, which says %q", c, c.Obstacle)
	}
	return c.String()
}
