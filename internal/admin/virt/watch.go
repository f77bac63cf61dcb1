package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/machine"
)

const (
	reconnectInterval = time.Second
	// scanInterval is only for retrying what has failed, since each event starts a scan too.
	scanInterval = time.Minute
)

// An Event is one line of a Watcher's log.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"event"` // connected, disconnected, reclaimed, marked, unmarked, kept or error
	Message string    `json:"message"`
	Domain  string    `json:"domain,omitempty"`
	UUID    string    `json:"uuid,omitempty"`
	Group   string    `json:"group,omitempty"`
	Freed   int64     `json:"freed_bytes,omitempty"`
}

// A Watcher frees the pages of domains that have stopped for good. All of its work is done by
// the goroutine that calls Run.
type Watcher struct {
	Address Address
	Store   Store
	DryRun  bool
	Emit    func(Event)

	// names has the domains that libvirt has shown us. Any other UUID may be that
	// of a running guest that it does not manage.
	names map[libvirt.UUID]string
	// ended has those that this connection saw end with no copy of their memory left.
	ended map[libvirt.UUID]bool
	// These have the messages of two scans, so that a lasting condition is logged only once.
	lastScan, thisScan map[string]bool
}

// Run watches until ctx ends, however often libvirt comes and goes.
func (w *Watcher) Run(ctx context.Context) {
	w.names = map[libvirt.UUID]string{}
	w.thisScan = map[string]bool{}
	for {
		err := w.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		w.log(Event{Kind: "disconnected", Message: fmt.Sprintf("Waiting for libvirt: %v.", err)})
		if !syncx.Sleep(ctx, reconnectInterval) {
			return
		}
	}
}

func (w *Watcher) log(e Event) {
	changedRegion := (e.Kind == "reclaimed" || e.Kind == "marked" || e.Kind == "unmarked") && !w.DryRun
	repeated := w.lastScan[e.Message] || w.thisScan[e.Message]
	w.thisScan[e.Message] = true
	if !repeated || changedRegion {
		e.Time = time.Now()
		w.Emit(e)
	}
}

// follow scans at each of libvirt's events, until the connection is lost.
func (w *Watcher) follow(ctx context.Context) error {
	h, err := w.Address.Connect(ctx)
	if err != nil {
		return err
	}
	defer h.Close()
	// Subscribing before the first scan ensures that no event is missed.
	listening, stop := context.WithCancel(ctx)
	defer stop()
	events, err := h.rpc.LifecycleEvents(listening)
	if err != nil {
		return err
	}
	defer func() {
		h.Close()
		stop()
		for range events { // the sender cannot be cancelled
		}
	}()
	w.ended = map[libvirt.UUID]bool{}
	w.lastScan, w.thisScan = nil, map[string]bool{}
	w.log(Event{Kind: "connected", Message: fmt.Sprintf("Watching %s for the regions in %s.", w.Address.uri, w.Store)})
	// A daemon that has just started may still list a guest that died while it was away, and sends
	// no event when it finds out. So the first scans follow each other closely.
	pause := reconnectInterval
	for {
		if err := w.scan(ctx, h); err != nil {
			return err
		}
		select {
		case e, ok := <-events:
			if !ok {
				return errors.New("it closed the connection")
			}
			w.record(e)
		case <-time.After(pause):
			pause = min(2*pause, scanInterval)
		}
	}
}

func (w *Watcher) record(e libvirt.DomainEventLifecycleMsg) {
	w.names[e.Dom.UUID] = e.Dom.Name
	switch libvirt.DomainEventType(e.Event) {
	case libvirt.DomainEventStarted:
		delete(w.ended, e.Dom.UUID)
	case libvirt.DomainEventStopped:
		how := libvirt.DomainEventStoppedDetailType(e.Detail)
		w.ended[e.Dom.UUID] = how == libvirt.DomainEventStoppedShutdown || how == libvirt.DomainEventStoppedDestroyed || how == libvirt.DomainEventStoppedCrashed
	}
}

// scan looks for stopped domains in every region. It logs most errors, and returns only
// libvirt's.
func (w *Watcher) scan(ctx context.Context, h *Host) error {
	refs, err := h.list()
	if err != nil {
		return err
	}
	for _, ref := range refs {
		w.names[ref.UUID] = ref.Name
	}
	w.lastScan, w.thisScan = w.thisScan, map[string]bool{}
	if !w.DryRun {
		w.logError(h.Sweep(w.Store))
	}
	regions, err := w.Store.Regions()
	w.logError(err)
	if slices.ContainsFunc(regions, func(r Region) bool { return r.Device == grant.Pmem }) {
		for _, ref := range refs {
			w.logError(w.keepDrained(ctx, h, ref, regions))
		}
	}
	for _, r := range regions {
		// The region is read before libvirt is asked. So if the domain is off, the boot
		// that was seen in the region has ended, and reclaiming it cannot harm a later one.
		status, err := grant.InspectRegion(r.Path)
		w.logError(err)
		if err := w.unmark(h, r, status); err != nil {
			return err
		}
		for _, g := range status.Guests {
			if err := w.reclaimIfDead(h, r, g); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepDrained marks a guest that has come onto a region without the interlock that it is owed:
// one that was drained, and then restored, reverted to a snapshot or migrated by another tool.
func (w *Watcher) keepDrained(ctx context.Context, h *Host, ref libvirt.Domain, regions []Region) error {
	unmarked, err := h.missingMarks(ref, regions)
	if len(unmarked) == 0 {
		return err
	}
	// Resume holds this lock, so a second look cannot fall between its steps.
	unlock, err := w.Store.awaitLock(ctx, Options{DryRun: w.DryRun})
	if err != nil {
		return err
	}
	defer unlock()
	unmarked, err = h.missingMarks(ref, regions)
	for _, r := range unmarked {
		did := "would keep"
		if !w.DryRun {
			if err := grant.DrainRegion(r.Path, ref.UUID); err != nil {
				return err
			}
			did = "keeping"
		}
		w.log(Event{Kind: "marked", Domain: ref.Name, UUID: machine.FormatUUID(ref.UUID), Group: r.Group,
			Message: fmt.Sprintf("%s has no interlock: %s it drained in group %s until xsctl resume %[1]s.", ref.Name, did, r.Group)})
	}
	return err
}

// missingMarks returns the regions that a running guest is free to use although it is owed
// their interlock.
func (h *Host) missingMarks(ref libvirt.Domain, regions []Region) (unmarked []Region, err error) {
	live, _, err := h.definition(ref, 0)
	if libvirt.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref.Name, err)
	}
	if live.ID == nil { // it is not running
		return nil, nil
	}
	d := &domain{ref: ref, live: live}
	for _, r := range regions {
		if !d.isOwedInterlock(r.Group) || !slices.Contains(unguardedRegions(live), r.Path) {
			continue
		}
		status, err := grant.ObserveRegion(r.Path)
		if err != nil {
			return nil, err
		}
		if !status.Drains(ref.UUID) {
			unmarked = append(unmarked, r)
		}
	}
	return unmarked, nil
}

// unmark ends the drain of each domain that has stopped or left. Its mark would
// otherwise drain its next boot, and meanwhile every guest that gave no UUID.
func (w *Watcher) unmark(h *Host, r Region, status grant.RegionStatus) error {
	for vm, name := range w.names {
		if !status.Drains(vm) {
			continue
		}
		if off, _, err := w.stopState(h, libvirt.Domain{Name: name, UUID: vm}); err != nil {
			return err
		} else if !off {
			continue
		}
		// It will wake from a managed save on this region, and without its interlock.
		image, err := h.managedSave(libvirt.Domain{Name: name, UUID: vm})
		if err == nil && r.Device == grant.Pmem && hasDevice(image, r.Path) {
			continue
		}
		did := "would end"
		if !w.DryRun {
			if err := grant.ResumeRegion(r.Path, vm); err != nil {
				w.logError(err)
				continue
			}
			did = "ended"
		}
		w.log(Event{Kind: "unmarked", Domain: name, UUID: machine.FormatUUID(vm), Group: r.Group,
			Message: fmt.Sprintf("%s has stopped or left: %s its drain in group %s.", name, did, r.Group)})
	}
	return nil
}

func (w *Watcher) logError(err error) {
	if err != nil {
		w.log(Event{Kind: "error", Message: err.Error()})
	}
}

// reclaimIfDead frees a guest's pages if it cannot come back to them, and otherwise logs why
// they stay.
func (w *Watcher) reclaimIfDead(h *Host, r Region, g grant.GuestStatus) error {
	if g.Self {
		return nil
	}
	name, known := w.names[g.UUID]
	e := Event{Kind: "kept", Domain: name, Group: r.Group}
	byHand := fmt.Sprintf("Once it is gone for good, run xsctl region reclaim %s --domain %d.", r.Path, g.Domain)
	if !known {
		e.Message = fmt.Sprintf("The guest that calls itself %q gave no UUID that libvirt knows. %s", g.Name, byHand)
		w.log(e)
		return nil
	}
	e.UUID = machine.FormatUUID(g.UUID)
	off, ended, err := w.stopState(h, libvirt.Domain{Name: name, UUID: g.UUID})
	if err != nil || !off {
		return err
	}
	// A guest cannot be saved or migrated with ivshmem, but can with virtio-pmem.
	if r.Device == grant.Pmem && !ended && !isDrainedAndIdle(g) {
		e.Message = fmt.Sprintf("%s is not running, but may have been saved or migrated, and come back to its pages. %s", name, byHand)
		w.log(e)
		return nil
	}
	e.Kind = "reclaimed"
	e.Message = fmt.Sprintf("%s has stopped: would reclaim its %s in group %s.", name, bytesize.Format(g.Held), r.Group)
	if !w.DryRun {
		e.Freed, err = reclaim(r.Path, g)
		if errors.Is(err, errReclaimed) {
			return nil
		} else if err != nil {
			w.logError(err)
			return nil
		}
		e.Message = fmt.Sprintf("%s has stopped: freed %s in group %s.", name, bytesize.Format(e.Freed), r.Group)
	}
	w.log(e)
	return nil
}

// stopState reports whether a domain has no QEMU, and whether its memory is known to be lost too.
func (w *Watcher) stopState(h *Host, ref libvirt.Domain) (off, ended bool, err error) {
	state, reason, err := h.state(ref)
	var saved int32
	if err == nil {
		saved, err = h.rpc.DomainHasManagedSaveImage(ref, 0)
	}
	if libvirt.IsNotFound(err) {
		return true, w.ended[ref.UUID], nil
	}
	ended = reason == libvirt.DomainShutoffShutdown || reason == libvirt.DomainShutoffDestroyed || reason == libvirt.DomainShutoffCrashed
	return state == libvirt.DomainShutoff, ended && saved == 0, err
}
