// Package relay carries unmodified programs' TCP connections between guests that
// share memory:
//
//	client -loopback-> relay -xensock-> relay -loopback-> server
//
// A neighbour is an address at which another relay answers on shared memory. That
// first connection is a session: on it the neighbour hands out a ticket, and keeps
// reporting the ports that may be reached. Each relayed connection then gets a carrier,
// a xensock connection of its own, between the addresses that the client's would have had.
//
// So a neighbour is trusted with nothing but the number of its client's port.
// Both addresses are those of a real TCP connection, and the ticket, which was
// given on shared memory, shows that it is in the group.
//
// The caller asks for shared memory at once, with RequireShared. The listener does not insist
// on it, because a carrier goes over the network when pages have run out.
package relay

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/redirect"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// pollInterval is how often a relay looks at listeners, cgroups and its sessions' paths.
	pollInterval = 250 * time.Millisecond
	// peerTimeout is how long another relay may be silent, or take over a handshake.
	peerTimeout = 10 * time.Second
	// guestTimeout is how long a neighbour's guest may be silent before open connections are reset.
	guestTimeout = 2 * time.Minute
)

// A relay has a goroutine for each listener, beacon and candidate, and three for each
// relayed connection. Its plain fields do not change once it serves. Each of the four tables
// has a lock of its own, and no goroutine holds two of those.
type relay struct {
	Config
	socketConfig xensock.Config
	hooks        *redirect.Hooks
	hasIPv6      bool
	running      sync.WaitGroup
	ready        atomic.Bool // is set once, when the relay has found its neighbours

	candidates candidateTable
	conns      connTable
	listeners  listenerCache
	tickets    sync.Map // maps each ticket that is valid to the addresses of its session
}

// Run relays until its context ends, and then resets the connections that it carries.
func Run(until context.Context, cfg Config) (err error) {
	if err := cfg.check(); err != nil {
		return err
	} else if err := redirect.CheckCapabilities(); err != nil {
		return err
	}
	r := &relay{Config: cfg}
	r.candidates.byAddr = map[netip.Addr]*candidate{}
	r.conns.carriers = map[*xensock.Conn]Carried{}
	if r.socketConfig, err = cfg.newSocketConfig(); err != nil {
		return err
	}
	root, err := redirect.Root()
	if err != nil {
		return err
	}
	if _, err := r.openPorts(netip.IPv4Unspecified()); err != nil {
		return err
	}
	status, err := listenForStatus()
	if err != nil {
		return err
	}
	defer status.Close()

	redirects4, err := listenForRedirects("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer redirects4.Close()
	ports := redirect.Listeners{IPv4: addrPortOf(redirects4.Addr()).Port()}
	redirects6, err := listenForRedirects("[::1]:0")
	r.hasIPv6 = err == nil
	if r.hasIPv6 {
		defer redirects6.Close()
		ports.IPv6 = addrPortOf(redirects6.Addr()).Port()
	}
	if r.hooks, err = redirect.Load(root, ports); err != nil {
		return err
	}
	defer r.hooks.Close()
	if len(r.Expose) > 0 {
		device, err := openDummyDevice(r.hasIPv6)
		if err != nil {
			return err
		}
		defer device.Close()
	}
	ctx, stop := context.WithCancel(context.Background())
	defer r.running.Wait()
	defer stop()
	// The cgroups are detached before the listeners close, so that no connection is sent to a closed one.
	cgroups, err := r.attachCgroups(root)
	defer cgroups.close()
	if err != nil {
		return err
	}
	peers, err := r.listenForRelays(ctx)
	if err != nil {
		return explainListen(err)
	}
	defer peers.Close()
	var beacons []*beacon
	if !r.NoBeacon {
		if beacons, err = openBeacons(r.Port, r.hasIPv6); err != nil {
			return err
		}
	}

	r.Log.Printf("relaying: neighbours may reach the ports %v", r.Expose)
	r.serve(ctx, status, r.serveStatus)
	r.serve(ctx, peers, r.serveRelay)
	r.serve(ctx, redirects4, r.carryOut)
	if r.hasIPv6 {
		r.serve(ctx, redirects6, r.carryOut)
	}
	for _, b := range beacons {
		r.running.Go(func() { b.run(ctx, func(a netip.Addr) bool { return r.addCandidate(ctx, a) }) })
	}
	start := time.Now()
	for ok := true; ok; ok = syncx.Sleep(until, pollInterval) {
		cgroups.follow(r.Log)
		for _, a := range r.Neighbours {
			r.addCandidate(ctx, a.Unmap())
		}
		if !r.ready.Load() && r.hasFoundNeighbours(time.Since(start)) {
			r.becomeReady()
		}
	}
	return nil
}

// listenForRelays tries the link port first, because a listener opens that only once the
// guest has shared memory, which may be long after the relay has started.
func (r *relay) listenForRelays(ctx context.Context) (net.Listener, error) {
	config := xensock.ListenConfig{Config: r.socketConfig, LinkPort: linkPort(r.Port)}
	trial, err := config.Net.Listen(ctx, "tcp", fmt.Sprint(":", config.LinkPort))
	if err != nil {
		return nil, err
	}
	trial.Close()
	return config.Listen(ctx, "tcp", fmt.Sprint(":", r.Port))
}

// serve gives each caller a goroutine, until ctx ends.
func (r *relay) serve(ctx context.Context, l net.Listener, handle func(context.Context, net.Conn)) {
	syncx.CloseOnDone(ctx, l)
	r.running.Go(func() {
		for ctx.Err() == nil {
			conn, err := l.Accept()
			if err != nil {
				syncx.Sleep(ctx, pollInterval) // until a descriptor is free
				continue
			}
			r.running.Go(func() {
				defer syncx.CloseOnDone(ctx, conn)()
				handle(ctx, conn)
			})
		}
	})
}

// explainListen is for a failure to listen on the relay's own port.
func explainListen(err error) error {
	return advice.For(err, "give all relays of the group another --port", syscall.EADDRINUSE, syscall.EACCES)
}

// Defaults for a Config.
const (
	DefaultPort           = 7707
	DefaultMaxConnections = 4096
)

const minKey = 16

// linkPort is where relays that answer on port arrange their shared memory.
func linkPort(port uint16) uint16 { return port + 1 }

// isRelayPort reports whether p is a port of the relays that answer on port, which is 0 if
// there are none.
func isRelayPort(p, port uint16) bool { return port != 0 && (p == port || p == linkPort(port)) }

// Config has the options of xsctl relay.
type Config struct {
	// Port is for TCP and UDP, and the same for all relays of a group. They use the next
	// TCP port too.
	Port uint16
	// Expose lists the local ports that neighbours may reach.
	Expose Ports
	// Cgroups are relayed besides that of "xsctl run". Each is named from the cgroup root.
	Cgroups []string
	// Neighbours are tried besides those whose beacons are heard.
	Neighbours []netip.Addr
	NoBeacon   bool
	// Region and Key are as in xensock.Config.
	Region string
	Key    []byte
	// MaxConnections is the number of relayed connections from which new ones go directly.
	MaxConnections int
	Log            *log.Logger
	// OnReady is called once, when the relay has found the neighbours that were there at its start.
	OnReady func()
}

func (c Config) check() error {
	switch {
	case c.Port == 0 || c.Expose.Has(0):
		return errors.New("port 0 is no port: use 1 to 65535")
	case c.Port == math.MaxUint16:
		return fmt.Errorf("--port is %d, but the relay needs the next port too: use a lower one", c.Port)
	case c.Expose.Has(c.Port):
		return fmt.Errorf("port %d is the relay's own, and cannot be exposed (leave it out of --expose, or choose another with --port)", c.Port)
	case c.Expose.Has(linkPort(c.Port)):
		return fmt.Errorf("port %d, the one after --port, is the relay's own, and cannot be exposed (leave it out of --expose, or choose another with --port)", linkPort(c.Port))
	case c.MaxConnections < 1:
		return fmt.Errorf("--max-connections is %d: use 1 or more", c.MaxConnections)
	case c.Key != nil && len(c.Key) < minKey:
		return fmt.Errorf("the key has %d bytes: use %d random bytes or more", len(c.Key), minKey)
	}
	for _, a := range c.Neighbours {
		if !routable(a) {
			return fmt.Errorf("%v cannot be a neighbour: use an address that is not loopback, link-local or multicast", a)
		}
	}
	return nil
}

// newSocketConfig returns the settings for connections between relays. Sharing a region proves
// that two relays are in one group. Sharing Xen's grants does not, so that needs a key.
func (c Config) newSocketConfig() (xensock.Config, error) {
	socketConfig := xensock.Config{
		Backends: []grant.Kind{grant.Region}, Region: c.Region, Key: c.Key,
		HandshakeTimeout: peerTimeout, PeerTimeout: guestTimeout,
	}
	if c.Key != nil {
		socketConfig.Backends = append(socketConfig.Backends, grant.Xen)
	} else if xen, err := grant.OpenXen(); err == nil {
		xen.Close()
		return socketConfig, errors.New("under Xen any guest of the host can share pages with this one, so a group needs a key (give its relays the same --key-file)")
	}
	if c.Region != "" {
		if _, err := grant.ObserveRegion(c.Region); err != nil {
			return socketConfig, err
		}
	}
	return socketConfig, nil
}
