package virt

import (
	"cmp"
	"fmt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
)

// A RegionSpec is what the user asks of a region. A field that is zero is taken from the
// group's region if it has one, and otherwise gets a default.
type RegionSpec struct {
	Device grant.Device
	Size   int64
	Owner  *Owner
	Mode   Mode

	guests guestTraits
}

// A regionPlan is a group's region as it is to be, and as it was before, if it existed.
type regionPlan struct {
	RegionReport
	before *Region
}

// changesAccess reports whether a region that exists gets another owner or mode.
func (g regionPlan) changesAccess() bool {
	return g.before != nil && (g.Owner != g.before.Owner || g.Mode != g.before.Mode)
}

// plan completes the spec and checks it. It changes nothing.
func (w RegionSpec) plan(o Options, owner Owner, kvm bool, notes *Notes) (regionPlan, error) {
	old, found, err := o.Store.load(o.Group)
	if err != nil {
		return regionPlan{}, err
	}
	cached := cachedDevice(machine.Processor(), kvm)
	var g regionPlan
	if found {
		g.Region, g.before = old, &old
	} else {
		g.Region = Region{
			Group: o.Group, Path: newPath(o.Group), Owner: owner, Mode: 0o600,
			Device: cmp.Or(w.Device, w.guests.choose(cached)),
			Size:   cmp.Or(w.Size, w.guests.size, DefaultSize),
		}
	}
	if err := checkSize(g.Device, cmp.Or(w.Size, g.Size)); err != nil {
		return g, err
	}
	if cmp.Or(w.Device, g.Device) != g.Device {
		return g, fmt.Errorf("group %s already has a region for %s (leave out --device, choose another --group, or detach all its domains first)", g.Group, g.Device)
	}
	if cmp.Or(w.Size, g.Size) != g.Size {
		cure := "run " + g.ResizeCommand(w.Size) + " first"
		if g.Kept { // which resize refuses
			cure = "choose another --group"
		}
		return g, fmt.Errorf("group %s already has a region of %s (leave out --size, or %s)", g.Group, bytesize.Format(g.Size), cure)
	}
	if w.Owner != nil {
		g.Owner = *w.Owner
	}
	g.Mode = cmp.Or(w.Mode, g.Mode)
	if g.changesAccess() {
		notes.note("The region's files had owner %v and mode %v. The change affects all of the group's guests.", old.Owner, old.Mode)
	}
	*notes = append(*notes, w.guests.doubts(g.Device, cached)...)
	g.Change = changeIf(!g.exists(), Created)
	return g, nil
}

// step returns the step that creates and records the region. Undoing it leaves the region in
// place if inUse returns an error.
func (g regionPlan) step(s Store, inUse func() error) step {
	undo := func() error {
		if g.before != nil {
			if _, err := g.before.create(); err != nil {
				return err
			}
			return s.save(*g.before)
		}
		if err := inUse(); err != nil {
			return err
		}
		return s.remove(g.Region)
	}
	do := func() error {
		_, err := g.create()
		if err == nil {
			err = s.save(g.Region)
		}
		if err != nil && g.before == nil {
			_ = g.removeFiles() // the first error is the one to report
		}
		return err
	}
	return step{"set up the region of group " + g.Group, do, undo}
}
