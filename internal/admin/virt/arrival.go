package virt

import (
	"context"
	"errors"
	"fmt"

	"libvirt.org/go/libvirtxml"
)

const requestVersion = 1

// An action is one of the destination's parts in a migration.
type action string

const (
	prepare action = "prepare" // create the regions
	abandon action = "abandon" // delete them, unless a domain has them
	welcome action = "resume"  // the domain has arrived
)

// A Request is what the source of a migration asks of xsctl on the destination,
// since libvirt cannot create a region. The answer is a Move.
type Request struct {
	Version int    `json:"version"`
	Action  action `json:"action"`
	URI     string `json:"uri"` // of the destination's daemon, as seen from there
	DryRun  bool   `json:"dry_run"`
	Name    string `json:"name"`
	UUID    string `json:"uuid"`
	Type    string `json:"type"`           // the domain's: kvm or qemu
	User    string `json:"user,omitempty"` // its static dac label
	Needs   []Need `json:"needs"`
}

// Check refuses what a later xsctl may have meant otherwise.
func (r Request) Check() error {
	if r.Version != requestVersion {
		return fmt.Errorf("the request has version %d, and this xsctl knows only %d (install the same xsctl on both hosts)", r.Version, requestVersion)
	}
	var err error
	for _, n := range r.Needs {
		err = errors.Join(err, n.check())
	}
	return err
}

// Serve does the destination's part, for a request that has passed its Check.
func (h *Host) Serve(ctx context.Context, r Request, o Options) (*Move, error) {
	o.DryRun = o.DryRun || r.DryRun
	if r.Action == welcome {
		return h.Resume(ctx, r.Name, o)
	}
	unlock, err := o.Store.awaitLock(ctx, o)
	if err != nil {
		return nil, err
	}
	defer unlock()
	move := newMove(r.Name, r.UUID, o)
	switch r.Action {
	case prepare:
		owner, err := h.qemuUser(&libvirtxml.Domain{SecLabel: []libvirtxml.DomainSecLabel{{Model: "dac", Label: r.User}}})
		if err != nil {
			return nil, err
		}
		regions, err := provide(r.Needs, owner, r.Type == "kvm", o, move)
		for _, region := range regions {
			move.Devices = append(move.Devices, DeviceReport{region, Unchanged, Unchanged})
		}
		return move, err
	case abandon:
		return move, h.tidyGroups(r.Needs, o)
	}
	return nil, fmt.Errorf("%q is not a part of a migration (install the same xsctl on both hosts)", r.Action)
}

// tidyGroups needs the store's lock.
func (h *Host) tidyGroups(needs []Need, o Options) error {
	for _, n := range needs {
		r, found, err := o.Store.load(n.Group)
		if found {
			err = h.tidy(r, o, newReport(o.DryRun))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
