package virt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/machine"
)

const (
	reconnectEvery = time.Second
	// lookEvery retries what failed. Events make everything else prompt.
	lookEvery = time.Minute
)

// An Event is one thing that a Watcher has to say.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"event"` // connected, disconnected, reclaimed, unmarked, kept or error
	Message string    `json:"message"`
	Domain  string    `json:"domain,omitempty"`
	UUID    string    `json:"uuid,omitempty"`
	Group   string    `json:"group,omitempty"`
	Freed   int64     `json:"freed_bytes,omitempty"`
}

// A Watcher frees the pages of domains that have stopped for good.
type Watcher struct {
	Address Address
	Store   Store
	DryRun  bool
	Say     func(Event)

	// names has the domains that libvirt has shown us. Any other UUID may be that
	// of a running guest that it does not manage.
	names map[libvirt.UUID]string
	// ended has those that this connection saw end with no copy of their memory left.
	ended map[libvirt.UUID]bool
	// What the last look said is not said again by this one.
	said, saying map[string]bool
}

// Run watches until ctx ends, however often libvirt comes and goes.
func (w *Watcher) Run(ctx context.Context) {
	w.names, w.saying = map[libvirt.UUID]string{}, map[string]bool{}
	for {
		err := w.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		w.say(Event{Kind: "disconnected", Message: fmt.Sprintf("Waiting for libvirt: %v.", err)})
		if !syncx.Sleep(ctx, reconnectEvery) {
			return
		}
	}
}

func (w *Watcher) say(e Event) {
	if !w.said[e.Message] && !w.saying[e.Message] || (e.Kind == "reclaimed" || e.Kind == "unmarked") && !w.DryRun {
		e.Time = time.Now()
		w.Say(e)
	}
	w.saying[e.Message] = true
}

func (w *Watcher) follow(ctx context.Context) error {
	h, err := w.Address.dial()
	if err != nil {
		return err
	}
	defer h.Close()
	defer context.AfterFunc(ctx, h.Close)()
	if err := h.greet(w.Address.uri); err != nil {
		return err
	}
	// Subscribing before the first look leaves no gap.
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
	w.ended, w.said, w.saying = map[libvirt.UUID]bool{}, nil, map[string]bool{}
	w.say(Event{Kind: "connected", Message: fmt.Sprintf("Watching %s for the regions in %s.", w.Address.uri, w.Store)})
	for {
		if err := w.look(h); err != nil {
			return err
		}
		select {
		case e, ok := <-events:
			if !ok {
				return errors.New("it closed the connection")
			}
			w.record(e)
		case <-time.After(lookEvery):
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

// look fails only if libvirt does.
func (w *Watcher) look(h *Host) error {
	refs, err := h.list()
	if err != nil {
		return err
	}
	for _, ref := range refs {
		w.names[ref.UUID] = ref.Name
	}
	w.said, w.saying = w.saying, map[string]bool{}
	regions, err := w.Store.Regions()
	w.complain(err)
	for _, r := range regions {
		// The region is read before libvirt is asked. So a domain that is off has
		// ended the boot that was seen, and a later boot has another slot word.
		status, err := grant.InspectRegion(r.Path)
		w.complain(err)
		if err := w.unmark(h, r, status); err != nil {
			return err
		}
		for _, g := range status.Guests {
			if err := w.judge(h, r, g); err != nil {
				return err
			}
		}
	}
	return nil
}

// unmark ends the drain of each domain that has stopped or left. Its mark would
// otherwise drain its next boot, and meanwhile every guest that gave no UUID.
func (w *Watcher) unmark(h *Host, r Region, status grant.RegionStatus) error {
	for vm, name := range w.names {
		if !status.Drains(vm) {
			continue
		}
		if off, _, err := w.fate(h, libvirt.Domain{Name: name, UUID: vm}); err != nil {
			return err
		} else if !off {
			continue
		}
		did := "would end"
		if !w.DryRun {
			if err := grant.ResumeRegion(r.Path, vm); err != nil {
				w.complain(err)
				continue
			}
			did = "ended"
		}
		w.say(Event{Kind: "unmarked", Domain: name, UUID: machine.FormatUUID(vm), Group: r.Group,
			Message: fmt.Sprintf("%s has stopped or left: %s its drain in group %s.", name, did, r.Group)})
	}
	return nil
}

func (w *Watcher) complain(err error) {
	if err != nil {
		w.say(Event{Kind: "error", Message: err.Error()})
	}
}

func (w *Watcher) judge(h *Host, r Region, g grant.GuestStatus) error {
	if g.Self {
		return nil
	}
	name, known := w.names[g.UUID]
	e := Event{Kind: "kept", Domain: name, Group: r.Group}
	byHand := fmt.Sprintf("Once it is gone for good, run xsctl region reclaim %s --domain %d.", r.Path, g.Domain)
	if !known {
		e.Message = fmt.Sprintf("The guest that calls itself %q gave no UUID that libvirt knows. %s", g.Name, byHand)
		w.say(e)
		return nil
	}
	e.UUID = machine.FormatUUID(g.UUID)
	off, ended, err := w.fate(h, libvirt.Domain{Name: name, UUID: g.UUID})
	if err != nil || !off {
		return err
	}
	// A guest cannot be saved or migrated with ivshmem, but can with virtio-pmem.
	if r.Device == grant.Pmem && !ended && !isVacant(g) {
		e.Message = fmt.Sprintf("%s is not running, but may have been saved or migrated, and come back to its pages. %s", name, byHand)
		w.say(e)
		return nil
	}
	e.Kind, e.Message = "reclaimed", fmt.Sprintf("%s has stopped: would reclaim its %s in group %s.", name, bytesize.Format(g.Held), r.Group)
	if !w.DryRun {
		if e.Freed, err = reclaim(r.Path, g); errors.Is(err, errReclaimed) {
			return nil
		} else if err != nil {
			w.complain(err)
			return nil
		}
		e.Message = fmt.Sprintf("%s has stopped: freed %s in group %s.", name, bytesize.Format(e.Freed), r.Group)
	}
	w.say(e)
	return nil
}

// fate reports whether a domain has no QEMU, and whether its memory is known to be lost too.
func (w *Watcher) fate(h *Host, ref libvirt.Domain) (off, ended bool, err error) {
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
