package socket

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/sys/timerfd"
)

const (
	// tick is how often a hub looks after its links and lanes.
	tick = time.Second
	// lingerTicks is how long a hub outlasts its last use, so that the next dial finds its links.
	lingerTicks = 2
)

// A Hub is what all of a process's connections and listeners with the same Config share.
type Hub struct {
	// These never change.
	cfg     Config
	key     hubKey
	id      neighbour.ID
	ctx     context.Context // ends with the hub
	end     context.CancelFunc
	changed chan struct{} // tells of a change in the view

	view       func() *pool.View // opens it on first use
	viewOpened atomic.Bool
	stopWatch  func()

	// uses counts connections, listeners and work in the background. It is guarded by hubs.mu.
	uses, unusedTicks int

	routes   routes
	links    links
	accepted accepted
	watchdog watchdog
	prober   prober
}

// A hubKey is a Config that can be compared.
type hubKey struct {
	pool                 *pool.Pool
	kinds                uint64 // has a bit for each
	region, domains      string
	share                int64
	requireShared, keyed bool
	ringSize             int
	handshake, peer      time.Duration
}

func (c *Config) key() hubKey {
	var kinds uint64
	for _, kind := range c.Backends.Kinds {
		kinds |= 1 << kind
	}
	var domains []byte
	for _, domain := range c.Domains {
		domains = fmt.Appendln(domains, domain)
	}
	return hubKey{
		c.Pool, kinds, c.Backends.Region, string(domains), c.Backends.Share,
		c.RequireShared, c.Keyed, c.RingSize, c.HandshakeTimeout, c.PeerTimeout,
	}
}

var hubs = struct {
	mu    sync.Mutex
	byKey map[hubKey]*Hub
}{byKey: map[hubKey]*Hub{}}

// Open returns the hub for a Config. The caller must call Release.
func Open(cfg *Config) (*Hub, error) {
	h := acquire(cfg)
	if len(cfg.Domains) == 0 {
		return h, nil
	}
	// The view is pinned, so one that is of no use must make way for a new one.
	backends := h.view().Acquire()
	defer backends.Close()
	if backends.DomainSource != nil && backends.Health() == nil {
		return h, nil
	}
	h.unregister()
	if backends.DomainSource != nil {
		h.Release()
		return acquire(cfg), nil
	}
	h.Release()
	return nil, backends.NoDomainError()
}

func acquire(cfg *Config) *Hub {
	key := cfg.key()
	hubs.mu.Lock()
	defer hubs.mu.Unlock()
	h := hubs.byKey[key]
	if h == nil {
		h = newHub(cfg, key)
		hubs.byKey[key] = h
	}
	h.uses++
	h.unusedTicks = 0
	return h
}

func newHub(cfg *Config, key hubKey) *Hub {
	h := &Hub{cfg: *cfg, key: key, changed: make(chan struct{}, 1)}
	rand.Read(h.id[:])
	h.ctx, h.end = context.WithCancel(context.Background())
	h.view = sync.OnceValue(func() *pool.View {
		view := h.cfg.Pool.View(h.cfg.Backends)
		h.stopWatch = view.Watch(h.changed)
		h.viewOpened.Store(true)
		return view
	})
	h.routes.hub = h
	h.links.hub = h
	h.watchdog.timeout = cfg.PeerTimeout
	go h.run()
	return h
}

func (h *Hub) unregister() {
	hubs.mu.Lock()
	defer hubs.mu.Unlock()
	maps.DeleteFunc(hubs.byKey, func(_ hubKey, other *Hub) bool { return other == h })
}

// retain adds a use, unless the hub has ended.
func (h *Hub) retain() bool {
	hubs.mu.Lock()
	defer hubs.mu.Unlock()
	if h.ctx.Err() != nil {
		return false
	}
	h.uses++
	h.unusedTicks = 0
	return true
}

// Release ends one use of the hub.
func (h *Hub) Release() {
	hubs.mu.Lock()
	defer hubs.mu.Unlock()
	h.uses--
}

// background runs work in a goroutine that keeps the hub open, unless the hub has ended.
func (h *Hub) background(work func()) bool {
	if !h.retain() {
		return false
	}
	go func() {
		defer h.Release()
		work()
	}()
	return true
}

// endIfUnused reports whether it has ended the hub.
func (h *Hub) endIfUnused() bool {
	hubs.mu.Lock()
	defer hubs.mu.Unlock()
	if h.uses > 0 {
		return false
	}
	h.unusedTicks++
	if h.unusedTicks < lingerTicks {
		return false
	}
	if hubs.byKey[h.key] == h {
		delete(hubs.byKey, h.key)
	}
	h.end()
	return true
}

func (h *Hub) run() {
	ticks, stop := timerfd.Tick(tick)
	defer stop()
	for {
		select {
		case <-h.changed:
			for _, l := range h.links.all() {
				l.checkHealth()
			}
			continue
		case <-ticks:
		}
		if h.endIfUnused() {
			break
		}
		for _, l := range h.links.all() {
			l.tick()
		}
		h.prober.tick()
		h.routes.tick()
		h.watchdog.tick()
	}
	if h.viewOpened.Load() {
		h.stopWatch()
		h.view().Close()
	}
}

func (h *Hub) tcpOnly() bool { return len(h.cfg.Backends.Kinds) == 0 }

// forget ends a connection's use of the hub.
func (h *Hub) forget(c *Conn) {
	if c.dialer == nil {
		h.accepted.remove(c)
		if c.listener.release() {
			h.background(c.listener.announcement.Close) // it may wait for xenstore
		}
	} else {
		h.routes.unwatch(c.dialer)
		c.dialer.close()
	}
	h.watchdog.remove(c)
	h.Release()
}

// quietLimit is how long a link may have neither lanes nor messages.
func (h *Hub) quietLimit() time.Duration { return max(10*time.Second, h.cfg.HandshakeTimeout) }
