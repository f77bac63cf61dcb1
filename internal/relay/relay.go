// Package relay carries unmodified programs' TCP connections between guests that
// share memory:
//
//	client -loopback-> relay -xensock-> relay -loopback-> server
//
// A neighbour is an address at which another relay answers on shared memory. On
// that connection, a session, it gives a ticket and keeps reporting the ports
// that may be reached. Each relayed connection then has a xensock connection of
// its own, between the addresses that the client's would have had.
//
// So a neighbour is trusted with nothing but the number of its client's port.
// Both addresses are those of a real TCP connection, and the ticket, which was
// given on shared memory, shows that it is in the group.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/steer"
)

// Defaults for a Config.
const (
	DefaultPort           = 7707
	DefaultMaxConnections = 4096
)

const (
	minKey = 16
	// tick is how often a relay looks at listeners, cgroups and its sessions' paths.
	tick = 250 * time.Millisecond
	// patience is how long another relay may be silent, or take over a handshake.
	patience = 10 * time.Second
)

// Config is what the administrator says.
type Config struct {
	// Port is for TCP and UDP, and the same for all relays of a group.
	Port uint16
	// Expose lists the local ports that neighbours may reach.
	Expose []uint16
	// Cgroups are steered besides that of "xsctl run", each named from the cgroup root.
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
}

func (c Config) check() error {
	switch {
	case c.Port == 0 || slices.Contains(c.Expose, 0):
		return errors.New("port 0 is no port: use 1 to 65535")
	case slices.Contains(c.Expose, c.Port):
		return fmt.Errorf("port %d is the relay's own, and cannot be exposed (choose another with --port)", c.Port)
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

// sockets returns the terms on which relays meet. Sharing memory must show that
// they are of one group, and under Xen it does not.
func (c Config) sockets() (xensock.Config, error) {
	terms := xensock.Config{Backends: []grant.Kind{grant.Region}, Region: c.Region, Key: c.Key, HandshakeTimeout: patience}
	if c.Key != nil {
		terms.Backends = append(terms.Backends, grant.Xen)
	} else if xen, err := grant.OpenXen(); err == nil {
		xen.Close()
		return terms, errors.New("under Xen any guest of the host can share pages with this one, so a group needs a key (give its relays the same --key-file)")
	}
	if c.Region != "" {
		if _, err := grant.InspectRegion(c.Region); err != nil {
			return terms, err
		}
	}
	return terms, nil
}

type relay struct {
	Config
	terms   xensock.Config
	hooks   *steer.Hooks
	hasIPv6 bool
	running sync.WaitGroup

	mu         sync.Mutex
	candidates map[netip.Addr]*candidate
	tickets    map[ticket]addresses
	carried    map[*carried]struct{}
	dialling   int // calls that a local server has yet to take
	listeners  listeners
}

// Run relays until its context ends, and then resets the connections that it carries.
func Run(until context.Context, cfg Config) (err error) {
	if err := cfg.check(); err != nil {
		return err
	} else if err := steer.CheckCapabilities(); err != nil {
		return err
	}
	r := &relay{Config: cfg, candidates: map[netip.Addr]*candidate{}, tickets: map[ticket]addresses{}, carried: map[*carried]struct{}{}}
	if r.terms, err = cfg.sockets(); err != nil {
		return err
	}
	root, err := steer.Root()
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

	door4, err := openDoor("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer door4.Close()
	doors := steer.Doors{IPv4: addrPortOf(door4.Addr()).Port()}
	door6, err := openDoor("[::1]:0")
	if r.hasIPv6 = err == nil; r.hasIPv6 {
		defer door6.Close()
		doors.IPv6 = addrPortOf(door6.Addr()).Port()
	}
	if r.hooks, err = steer.Load(root, doors); err != nil {
		return err
	}
	defer r.hooks.Close()
	if len(r.Expose) > 0 {
		device, err := openStandIns(r.hasIPv6)
		if err != nil {
			return err
		}
		defer device.Close()
	}
	ctx, stop := context.WithCancel(context.Background())
	defer r.running.Wait()
	defer stop()
	// These go first, so that no connection is sent to a door that has closed.
	cgroups, err := r.steerCgroups(root)
	defer cgroups.close()
	if err != nil {
		return err
	}
	peers, err := (&xensock.ListenConfig{Config: r.terms}).Listen(ctx, "tcp", fmt.Sprint(":", r.Port))
	if err != nil {
		return fmt.Errorf("%w (give all relays of the group another --port)", err)
	}
	defer peers.Close()
	var beacons []*beacon
	if !r.NoBeacon {
		if beacons, err = openBeacons(r.Port, r.hasIPv6); err != nil {
			return err
		}
	}

	r.Log.Printf("relaying: neighbours may reach the ports %v", r.Expose)
	r.serve(ctx, status, r.tellStatus)
	r.serve(ctx, peers, r.answer)
	r.serve(ctx, door4, r.carryOut)
	if r.hasIPv6 {
		r.serve(ctx, door6, r.carryOut)
	}
	for _, b := range beacons {
		r.running.Go(func() { b.run(ctx, func(a netip.Addr) { r.consider(ctx, a) }) })
	}
	for ok := true; ok; ok = pause(until, tick) {
		cgroups.follow(r.Log)
		for _, a := range r.Neighbours {
			r.consider(ctx, a.Unmap())
		}
	}
	return nil
}

// serve gives each caller a goroutine, until ctx ends.
func (r *relay) serve(ctx context.Context, l net.Listener, handle func(context.Context, net.Conn)) {
	closeWith(ctx, l)
	r.running.Go(func() {
		for ctx.Err() == nil {
			conn, err := l.Accept()
			if err != nil {
				pause(ctx, tick) // for descriptors
				continue
			}
			r.running.Go(func() {
				defer closeWith(ctx, conn)()
				handle(ctx, conn)
			})
		}
	})
}

// closeWith closes c when ctx ends, or when the result is called.
func closeWith(ctx context.Context, c io.Closer) func() {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	return func() { stop(); c.Close() }
}

// pause reports whether ctx has lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func addrPortOf(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// routable reports whether an address can be a guest's on a network.
func routable(a netip.Addr) bool { return a.IsGlobalUnicast() && a.Zone() == "" }

// faces reports whether one of this guest's addresses is on the interface that
// leads to a caller. Linux takes calls for those of the others too, even lo's.
func faces(own, caller netip.Addr) bool {
	routes, err := netlink.RouteGet(caller.AsSlice())
	if err != nil || len(routes) == 0 {
		return false
	}
	all, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // what is missing is refused
	return slices.ContainsFunc(all, func(a netlink.Addr) bool { return a.LinkIndex == routes[0].LinkIndex && a.IP.Equal(own.AsSlice()) })
}

// isOwn reports whether the kernel delivers to an address itself, or will not say.
func isOwn(a netip.Addr) bool {
	routes, err := netlink.RouteGet(a.AsSlice())
	return err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST
}
