package neighbour

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm"
)

const (
	// unixPatience is how long a process of this kernel may take to answer.
	unixPatience = time.Second
	// backlogPause is the time between two tries at a socket whose backlog is full.
	backlogPause = 10 * time.Millisecond
)

var (
	// errSilent is a timeout, so that a dial which has more time calls again.
	errSilent   = shm.Explain(os.ErrDeadlineExceeded, "it has not answered within %v, so it is stopped or overloaded (let it continue; ss -xlp shows which process it is)", unixPatience)
	errReplaced = fmt.Errorf("its listener has closed, and another has taken its place: %w", syscall.ECONNREFUSED)
)

// findHere looks for the listener behind an address of this network namespace.
func findHere(ctx context.Context, remote netip.AddrPort, thorough bool) ([]Found, error) {
	gap := slotGap
	if thorough {
		gap = maxSlots
	}
	probes, err := probeSlots(remote.Port(), gap)
	if len(probes) == 0 {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, unixPatience, errSilent)
	defer cancel()
	var reading sync.WaitGroup
	for _, p := range probes[1:] {
		reading.Go(func() { p.read(ctx) })
	}
	probes[0].read(ctx)
	reading.Wait()

	var found []Found
	for _, p := range probes {
		if p.err == nil && p.listing.accepts(remote) {
			found = append(found, Found{Listing: p.listing, route: unixRoute{p.name, p.listing}})
		}
		if worthReporting(p.err) {
			err = fmt.Errorf("cannot ask the process behind %s: %w", p.name, p.err)
		}
	}
	return found, err
}

// worthReporting is false for a socket that has just closed, or that is another program's.
func worthReporting(err error) bool {
	return errors.Is(err, ErrVersion) || errors.Is(err, errSilent) || advice.Exhausted(err)
}

// A probe is the visit to one slot that is taken.
type probe struct {
	name    string
	socket  *os.File // nil if the backlog was full
	listing Listing
	err     error
}

// probeSlots connects to a port's slots until gap of them in a row are free. A socket
// whose connect has failed can try again, so a free slot costs one system call.
func probeSlots(port uint16, gap slot) (probes []*probe, err error) {
	const noSocket = -1
	fd := noSocket
	end := gap
	var address unix.SockaddrUnix
	for s := slot(0); s < min(end, maxSlots); s++ {
		if fd == noSocket {
			fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return probes, fmt.Errorf("cannot open a Unix socket: %w", err)
			}
		}
		name := socketName(port, s)
		address.Name = name
		outcome := unix.Connect(fd, &address)
		switch {
		case outcome == nil:
			probes = append(probes, &probe{name: name, socket: os.NewFile(uintptr(fd), name)})
			fd = noSocket
		case errors.Is(outcome, unix.EAGAIN):
			probes = append(probes, &probe{name: name})
		default:
			continue
		}
		end = s + 1 + gap
	}
	if fd != noSocket {
		unix.Close(fd)
	}
	return probes, nil
}

// read sets the listing or the error, and hangs up.
func (p *probe) read(ctx context.Context) {
	var conn stream = p.socket
	if p.socket == nil {
		conn, p.err = dialUnix(ctx, p.name)
	}
	if p.err != nil {
		return
	}
	defer conn.Close()
	p.err = interruptible(ctx, conn, func() (err error) {
		p.listing, err = readListing(conn)
		return err
	})
}

// dialUnix waits while the socket's backlog is full.
func dialUnix(ctx context.Context, name string) (*net.UnixConn, error) {
	for {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
		if !errors.Is(err, syscall.EAGAIN) {
			return conn, err
		}
		slept := syncx.Sleep(ctx, backlogPause)
		if !slept {
			return nil, context.Cause(ctx)
		}
	}
}

// readListing reads what an announcer sends first on a Unix socket.
func readListing(r io.Reader) (Listing, error) {
	err := readGreeting(r)
	if err != nil {
		return Listing{}, err
	}
	encoded := make([]byte, cardHeaderSize)
	_, err = io.ReadFull(r, encoded)
	if err != nil {
		return Listing{}, err
	}
	c, err := parseCard(encoded)
	return c.Listing, err
}

// A unixRoute leads to an announcer in this network namespace.
type unixRoute struct {
	name    string
	listing Listing
}

func (r unixRoute) String() string { return r.name }

func (r unixRoute) call(ctx context.Context) (call *Call, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, unixPatience, errSilent)
	defer cancel()
	conn, err := dialUnix(ctx, r.name)
	if err != nil {
		return nil, err
	}
	err = interruptible(ctx, conn, func() (err error) {
		call, err = r.handshake(conn)
		return err
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	return call, nil
}

func (r unixRoute) handshake(conn *net.UnixConn) (*Call, error) {
	listing, err := readListing(conn)
	if err != nil {
		return nil, err
	}
	if listing != r.listing {
		return nil, errReplaced
	}
	_, err = io.WriteString(conn, greeting)
	if err != nil {
		return nil, err
	}
	var answer [1]byte
	_, err = io.ReadFull(conn, answer[:])
	if err != nil {
		return nil, err
	}
	if answer[0] != welcome {
		return nil, errStranger
	}
	return newUnixCall(conn)
}
