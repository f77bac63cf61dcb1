package pool

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/sys/timerfd"
)

const (
	checkInterval = time.Second
	// maxRescans is how many times a back end is looked for after a change. A new
	// device is there before udev has let anyone at it.
	maxRescans = 30
)

// startChecks has the pool checked every second, with no goroutine in between. The
// caller holds p.mu.
func (p *Pool) startChecks() {
	var timer timerfd.Timer
	timer = p.afterFunc(checkInterval, func() {
		p.maintain()
		changed := p.changed.Swap(false)
		// A subscriber that joins after this looks for itself.
		p.mu.Lock()
		subscribers := slices.Collect(maps.Keys(p.subscribers))
		watchers := slices.Collect(maps.Keys(p.watchers))
		p.mu.Unlock()
		if changed {
			for _, s := range subscribers {
				s.BackendsChanged()
			}
			for _, w := range watchers {
				syncx.Notify(w)
			}
		}
		p.describe(subscribers)
		p.expire(grace)

		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timer == timer {
			timer.Reset(checkInterval)
		}
	})
	p.timer = timer
}

// maintain retires back ends that are unfit, and looks for new ones where there is reason to.
func (p *Pool) maintain() {
	p.maintaining.Lock()
	defer p.maintaining.Unlock()
	p.mu.Lock()
	handles := slices.Clone(p.handles)
	sources := slices.Collect(maps.Values(p.sources))
	p.mu.Unlock()
	for _, h := range handles {
		p.checkHealth(h)
	}
	plugged := p.hotplug.changed()
	for _, s := range sources {
		p.maintainSource(s, plugged && s.kind == shm.Region)
	}
}

func (p *Pool) maintainSource(s *source, plugged bool) {
	s.opening.Lock()
	defer s.opening.Unlock()
	p.mu.Lock()
	retired := p.retireUnfit(s)
	if plugged || mayPass(s.err) {
		s.rescans = maxRescans
	}
	due := s.rescans > 0 && s.views > 0
	p.mu.Unlock()
	p.release(retired)
	if !due {
		return
	}
	p.scan(s)

	p.mu.Lock()
	defer p.mu.Unlock()
	s.rescans--
	lacksDevices := s.kind == shm.Region && s.region == "" && len(p.handlesOf(s)) < len(p.hotplug.devices)
	if s.err == nil && !lacksDevices {
		s.rescans = 0
	}
}

// mayPass reports whether a back end that failed to open with err may open later by itself.
func mayPass(err error) bool {
	return errors.Is(err, shm.ErrDrained) || errors.Is(err, shm.ErrNoSpace) || advice.Exhausted(err)
}

// expire closes the sources that have had no view for so long, stops the checks if
// nothing is left, and brings the status up to date.
func (p *Pool) expire(after time.Duration) {
	p.maintaining.Lock()
	defer p.maintaining.Unlock()
	var idle []*handle
	p.mu.Lock()
	for key, s := range p.sources {
		if s.views == 0 && time.Since(s.idleSince) >= after {
			delete(p.sources, key)
			idle = append(idle, p.handlesOf(s)...)
		}
	}
	p.mu.Unlock()
	p.release(idle)

	p.mu.Lock()
	if p.timer != nil && len(p.views) == 0 && len(p.sources) == 0 && len(p.handles) == 0 {
		p.timer.Stop()
		p.timer = nil
	}
	p.mu.Unlock()
	p.publish()
}

// hotplug tells when the guest's devices for regions have changed.
type hotplug struct {
	events  string // the kernel's count, which is cheaper to read than the devices
	devices []string
}

// changed is also true the first time if there are devices, as one may have
// come since the pool first looked.
func (h *hotplug) changed() bool {
	events, _ := os.ReadFile("/sys/kernel/uevent_seqnum") // Without sysfs there are no devices.
	if string(events) == h.events {
		return false
	}
	before := h.devices
	h.events = string(events)
	h.devices, _ = device.System.List() // The next scan says why there are none.
	return !slices.Equal(before, h.devices)
}
