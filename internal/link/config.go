package link

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/modex"
)

// Config describes one process to its links.
type Config struct {
	Self modex.Record
	// Listeners accept calls at Self.Addrs. The node closes them.
	Listeners []net.Listener
	// View has the back ends. The caller closes it, after Released.
	View *pool.View
	// Backends stand in for a View, so that tests can wrap them in faults. They
	// never change, and are in order of kind.
	Backends []grant.Backend
	// Unavailable says why a back end that was asked for is not among them. It
	// overrides what the View says.
	Unavailable string
	// RingSize is the size to which a busy link's sending ring grows: a power of
	// two from MinRingSize to ringbuf.MaxSize.
	RingSize int
	// PeerTimeout is how long a peer's guest may be silent. 0 is for ever.
	PeerTimeout time.Duration
	// RequireShared makes a link fail where it would start on TCP.
	RequireShared bool
	// Spin is for a program that waits in Send and Recv, and never calls Poll. They
	// then poll briefly before they sleep.
	Spin bool
	// Arrived, if set, gets what Arrival would return, each on a goroutine of its own.
	Arrived func(*Link)
	// Warn is told when trouble at this end puts a link on TCP, or keeps a caller waiting.
	Warn func(line string)

	// admit, if set, has a say before each offer.
	admit func(peer grant.Identity) error
	// wrapChannel lets tests inject faults.
	wrapChannel func(Channel) Channel
}

// patience bounds a wait for a peer that is known to be one.
func (c *Config) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.PeerTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return syncx.WithPeerTimeout(ctx, c.PeerTimeout, fmt.Errorf("%w within %v", ErrTimeout, c.PeerTimeout))
}
