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
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/admin/redirect"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// tick is how often a relay looks at listeners, cgroups and its sessions' paths.
	tick = 250 * time.Millisecond
	// patience is how long another relay may be silent, or take over a handshake.
	patience = 10 * time.Second
)

type relay struct {
	Config
	terms   xensock.Config
	hooks   *redirect.Hooks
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
	} else if err := redirect.CheckCapabilities(); err != nil {
		return err
	}
	r := &relay{Config: cfg, candidates: map[netip.Addr]*candidate{}, tickets: map[ticket]addresses{}, carried: map[*carried]struct{}{}}
	if r.terms, err = cfg.sockets(); err != nil {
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

	door4, err := openDoor("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer door4.Close()
	doors := redirect.Doors{IPv4: addrPortOf(door4.Addr()).Port()}
	door6, err := openDoor("[::1]:0")
	r.hasIPv6 = err == nil
	if r.hasIPv6 {
		defer door6.Close()
		doors.IPv6 = addrPortOf(door6.Addr()).Port()
	}
	if r.hooks, err = redirect.Load(root, doors); err != nil {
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
	r.serve(ctx, status, r.tellStatus)
	r.serve(ctx, peers, r.answer)
	r.serve(ctx, door4, r.carryOut)
	if r.hasIPv6 {
		r.serve(ctx, door6, r.carryOut)
	}
	for _, b := range beacons {
		r.running.Go(func() { b.run(ctx, func(a netip.Addr) { r.consider(ctx, a) }) })
	}
	for ok := true; ok; ok = syncx.Sleep(until, tick) {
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
				syncx.Sleep(ctx, tick) // for descriptors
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

// explainListen is for a failure to listen on the relay's own port.
func explainListen(err error) error {
	return advice.For(err, "give all relays of the group another --port", syscall.EADDRINUSE, syscall.EACCES)
}
