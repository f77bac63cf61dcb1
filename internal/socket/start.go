package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/shm"
)

// A Dial is a connection in the making. It has a use of the hub, until Cancel or Finish.
type Dial struct {
	hub   *Hub
	began time.Duration
}

// BeginDial must come before the TCP connection is made. It takes over the caller's use of the hub.
func (h *Hub) BeginDial() Dial { return Dial{h, now()} }

// Cancel is for a dial that has failed.
func (d Dial) Cancel() { d.hub.Release() }

// Finish takes over the TCP connection. The caller must call Start.
func (d Dial) Finish(tcp *net.TCPConn) *Conn {
	c := newConn(d.hub, tcp)
	c.dialer = newJoiner(c, d.began)
	return c
}

// Terms returns what this end says of its domain ID, and asks of the peer's.
func (c *Conn) Terms() handshake.Terms {
	backends := c.hub.view().Acquire()
	defer backends.Close()
	return handshake.Terms{Self: backends.Self(), Domains: c.hub.cfg.Domains}
}

// Start lets the connection be joined, and leaves the bytes so far out of its Status. peer
// is the domain ID that the peer has claimed, or shm.NoDomain.
func (c *Conn) Start(peer shm.DomainID) {
	c.mu.Lock()
	c.handshake = Traffic{c.writer.tcpBytes.Load(), c.reader.tcpBytes.Load()}
	c.path.PeerDomain = peer
	c.mu.Unlock()
	if c.hub.tcpOnly() {
		return
	}
	c.state.Or(started)
	if c.dialer == nil {
		c.hub.accepted.add(c)
	}
}

// An outcome is that of a connection's first join.
type outcome struct {
	once sync.Once
	done chan struct{} // is closed once err is final
	err  error
}

// set counts only the first time, and does nothing to a nil outcome.
func (o *outcome) set(err error) {
	if o == nil {
		return
	}
	o.once.Do(func() {
		o.err = err
		close(o.done)
	})
}

// firstJoin returns the outcome, which a join sets only after this has been called.
func (c *Conn) firstJoin() *outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.first == nil {
		c.first = &outcome{done: make(chan struct{})}
	}
	return c.first
}

// joined passes on the outcome of a join.
func (c *Conn) joined(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first.set(err)
	if err != nil && c.newest == nil {
		c.path = Path{Why: "at the last try, " + err.Error(), PeerDomain: c.path.PeerDomain}
	}
}

// AwaitJoin waits until the connection has a lane, if either end requires that. It is
// called once, after Start.
func (c *Conn) AwaitJoin(ctx context.Context) error {
	switch {
	case c.hub.cfg.RequireShared && c.dialer != nil:
		return c.dialer.awaitFirst(ctx, c.hub.cfg.HandshakeTimeout)
	case c.hub.cfg.RequireShared:
		return c.awaitClaim(ctx)
	case c.dialer != nil && c.is(started):
		return c.dialer.awaitIfUrgent(ctx)
	}
	return nil
}

// abandonedAfter is how long a dialer has to join once it has hung up without sending a byte.
const abandonedAfter = 2 * time.Second

// mostWaits bounds how often a connection's time for its claim begins anew.
const mostWaits = 12

// awaitClaim allows more time while the listener is completing many joins, because in a
// burst of dials this one may be queued behind them.
func (c *Conn) awaitClaim(ctx context.Context) (err error) {
	completed := &c.hub.accepted.joins
	for range mostWaits {
		before := completed.Load()
		limited, cancel := syncx.WithPeerTimeout(ctx, c.hub.cfg.HandshakeTimeout, ErrSilent)
		err = c.awaitLiveDialer(limited)
		cancel()
		if !errors.Is(err, ErrSilent) || completed.Load()-before < maxJoins {
			break
		}
	}
	return err
}

// awaitLiveDialer gives up on a connection whose dialer has gone.
func (c *Conn) awaitLiveDialer(ctx context.Context) error {
	first := c.firstJoin()
	var hungUp time.Duration
	for !awaitFor(ctx, first.done, tick/2) && ctx.Err() == nil {
		tcp := c.poll()
		unread := 0
		c.control(func(fd int) { unread, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) })
		if tcp.PeerClosed && unread == 0 {
			hungUp += tick / 2
		}
		if tcp.Broken || hungUp > abandonedAfter {
			return errClosed
		}
	}
	return first.wait(ctx)
}

func (o *outcome) wait(ctx context.Context) error {
	select {
	case <-o.done:
		return o.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ErrSilent means that the peer's process has not answered in time.
var ErrSilent = shm.Explain(os.ErrDeadlineExceeded, "the peer has not answered")

// awaitFirst starts the first join unless that is over, and waits for it. The timeout does
// not count the time in which the join has queued behind others that the peer was answering.
func (j *joiner) awaitFirst(ctx context.Context, timeout time.Duration) error {
	first := j.conn.firstJoin()
	if j.conn.firstJoinIsOver() {
		return first.err
	}
	j.hurry()
	for lastHeard := uint64(0); ; {
		limited, cancel := syncx.WithPeerTimeout(ctx, timeout, ErrSilent)
		err := first.wait(limited)
		cancel()
		l := j.queuedOn.Load()
		switch {
		case !errors.Is(err, ErrSilent):
			return err
		case l != nil && l.heard.Load() != lastHeard:
			lastHeard = l.heard.Load()
		case !j.leftQueue.Swap(false):
			return err
		}
	}
}

// A finalError is the failure of a join with the process that is at the connection's other end.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func isFinal(err error) bool { return errors.As(err, new(finalError)) }

// ErrNoNeighbour means that no card was found for the listener.
var ErrNoNeighbour = errors.New("no neighbour listens at the address")

func (h *Hub) noNeighbour(searchErr error) error {
	if searchErr != nil {
		return fmt.Errorf("%w, as far as could be searched: %w", ErrNoNeighbour, searchErr)
	}
	return fmt.Errorf("%w: %s", ErrNoNeighbour, h.whyNoNeighbour())
}
