package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Change is what a command did to one thing, or in a dry run would do.
type Change string

const (
	Unchanged Change = "unchanged"
	Created   Change = "created"
	Removed   Change = "removed"
	Resized   Change = "resized"
	Attached  Change = "attached"
	Detached  Change = "detached"
	Drained   Change = "drained" // the device stays, and the guest does not use it
	Resumed   Change = "resumed"
	NextBoot  Change = "next-boot" // the running guest stays as it is until it is shut down
	Absent    Change = "none"      // the domain is not running, or has no saved definition
)

// changeIf returns c if changed is set, and otherwise Unchanged.
func changeIf(changed bool, c Change) Change {
	if changed {
		return c
	}
	return Unchanged
}

// Notes are remarks for the user, in whole sentences.
type Notes []string

func (n *Notes) note(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }

// A Report is the outcome of attaching, detaching or resizing.
type Report struct {
	DryRun  bool           `json:"dry_run"`
	Region  *RegionReport  `json:"region"` // nil if the group has none on this host
	Domains []DomainReport `json:"domains"`
	Notes   `json:"notes"`
}

// A RegionReport is a region, and what became of its file.
type RegionReport struct {
	Region
	Change Change `json:"change"`
}

// A DomainReport says what became of a running guest and of its saved definition.
type DomainReport struct {
	Name   string `json:"name"`
	UUID   string `json:"uuid"`
	Live   Change `json:"live"`
	Config Change `json:"config"`
}

func newReport(dryRun bool) *Report {
	return &Report{DryRun: dryRun, Domains: []DomainReport{}, Notes: []string{}}
}

func (d *domain) unchanged() DomainReport {
	r := DomainReport{d.ref.Name, d.uuid(), Unchanged, Unchanged}
	if d.live == nil {
		r.Live = Absent
	}
	if d.config == nil {
		r.Config = Absent
	}
	return r
}

// A Move is the outcome of draining, resuming or migrating a domain.
type Move struct {
	DryRun      bool           `json:"dry_run"`
	Name        string         `json:"name"`
	UUID        string         `json:"uuid"`
	Destination string         `json:"destination,omitempty"`
	Devices     []DeviceReport `json:"devices"` // after a migration, on the destination
	Notes       `json:"notes"`
}

// A DeviceReport says what became of one group's device in a guest and in its definition.
type DeviceReport struct {
	Region RegionReport `json:"region"`
	Live   Change       `json:"live"`
	Config Change       `json:"config"`
}

func newMove(name, uuid string, o Options) *Move {
	return &Move{DryRun: o.DryRun, Name: name, UUID: uuid, Devices: []DeviceReport{}, Notes: []string{}}
}

const pollInterval = 200 * time.Millisecond

// A step is one change to the host, and the way to undo it.
type step struct {
	what     string // as in "cannot ..."
	do, undo func() error
}

// apply takes all the steps, or undoes those that it took. A step is not cut
// short when ctx ends, since nobody could then say whether it had happened.
func apply(ctx context.Context, steps []step) error {
	for i, s := range steps {
		err := context.Cause(ctx)
		if err == nil {
			err = s.do()
		}
		if err == nil {
			continue
		}
		var stuck []error
		for _, taken := range slices.Backward(steps[:i]) {
			if err := taken.undo(); err != nil {
				stuck = append(stuck, fmt.Errorf("not undone: %s: %w", taken.what, err))
			}
		}
		if i > 0 && stuck == nil {
			return fmt.Errorf("cannot %s: %w; the steps before it were undone", s.what, err)
		}
		return errors.Join(fmt.Errorf("cannot %s: %w", s.what, err), errors.Join(stuck...))
	}
	return nil
}
