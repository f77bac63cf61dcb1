package pool

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/xensock/xensock/grant"
)

const (
	watchEvery = time.Second
	// settling is how many times a back end is looked for after a change. A new
	// device is there before udev has let anyone at it.
	settling = 30
)

// startWatcher needs the pool's mutex. The watcher has no goroutine between looks.
func (p *Pool) startWatcher() {
	var watcher *time.Timer
	seen := p.changes.Load()
	watcher = time.AfterFunc(watchEvery, func() {
		p.revise(inspect(listOf(p, p.open)))
		// A member that joins after this looks for itself.
		now, members := p.changes.Load(), listOf(p, p.members)
		if now != seen {
			seen = now
			for _, m := range members {
				m.Review()
			}
		}
		rows, obstacle := describe(members)

		p.mu.Lock()
		defer p.mu.Unlock()
		if p.watcher != watcher {
			return
		}
		p.display.update(rows, obstacle, p.members)
		p.show()
		watcher.Reset(watchEvery)
		p.expire(grace)
	})
	p.watcher = watcher
}

// listOf copies one of the pool's sets.
func listOf[T comparable](p *Pool, set map[T]struct{}) []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(set))
}

// inspect goes without the mutex, as xenstore may be slow to answer.
func inspect(holds []*hold) map[*hold]error {
	notices := map[*hold]error{}
	for _, h := range holds {
		if notice := grant.Standing(h.backend); notice != nil {
			notices[h] = notice
		}
	}
	return notices
}

// revise retires back ends, and looks for new ones where there is reason to.
func (p *Pool) revise(notices map[*hold]error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for h, notice := range notices {
		p.notify(h, notice)
		for _, e := range p.entries {
			p.retire(e, h, notice)
		}
	}
	plugged := p.hotplug.changed()
	for _, e := range p.entries {
		if errors.Is(e.err, grant.ErrDrained) || plugged && e.kind == grant.Region {
			e.rescans = settling
		}
		if e.rescans == 0 || e.views == 0 {
			continue
		}
		p.scan(e)
		e.rescans--
		if e.err == nil && (e.kind != grant.Region || e.region != "" || len(e.holds) >= len(p.hotplug.devices)) {
			e.rescans = 0
		}
	}
}

// hotplug tells when the guest's devices for regions have changed.
type hotplug struct {
	events  string // the kernel's count, which is cheaper to read than the devices
	devices []string
}

// changed is also true the first time if there are devices, as one may have
// come since the pool first looked.
func (h *hotplug) changed() bool {
	events, _ := os.ReadFile("/sys/kernel/uevent_seqnum") // without sysfs there are no devices
	if string(events) == h.events {
		return false
	}
	before := h.devices
	h.events, h.devices = string(events), grant.RegionDevices()
	return !slices.Equal(before, h.devices)
}
