// Package vmnet lets two guests with no network meet, through a region or
// through xenstore. A [Call] carries their handshake, and costs no offer. It
// then becomes a [Channel] in shared pages.
//
// Nothing that a peer writes is trusted. Its domain ID is proved under Xen, and
// only claimed in a region.
//
// Close every Listener, Call and Channel before their back end.
package vmnet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A medium is what guests meet through.
type medium interface {
	// listen puts each call in the queue, if it has room, until the door is closed.
	listen(port uint16, queue chan<- *Call) (door, error)
	dial(ctx context.Context, domain grant.DomainID, port uint16) (*Call, error)
}

// A door is a medium's end of a Listener.
type door interface {
	// recheck says that the queue has room again.
	recheck()
	close() error
}

func mediumOf(backend grant.Backend) (medium, error) {
	switch b := backend.(type) {
	case granthook.Region:
		self, err := b.Enrol()
		return regionMedium{backend, b, self}, err
	case granthook.Xen:
		store, err := b.Store()
		return xenMedium{backend, store, xen.Domain(backend.Identity().Domain)}, err
	}
	return nil, fmt.Errorf("guests cannot meet through the %v back end (use a region, or Xen)", backend.Identity().Kind)
}

// A Listener takes calls to one port of this guest.
type Listener struct {
	port    uint16
	door    door
	queue   chan *Call
	closed  chan struct{}
	closing sync.Once
}

// Port 0 stands for one of the dynamic ports.
const (
	firstDynamicPort = 49152
	dynamicPorts     = 1<<16 - firstDynamicPort
)

// Listen takes a port, or any free one for port 0. The error wraps
// [syscall.EADDRINUSE] if a living process of this guest has it.
func Listen(backend grant.Backend, port uint16) (*Listener, error) {
	m, err := mediumOf(backend)
	if err != nil {
		return nil, err
	}
	l := &Listener{port: port, queue: make(chan *Call, granthook.Slots), closed: make(chan struct{})}
	// A guest can have only a small part of the dynamic ports at once.
	for range 64 {
		if port == 0 {
			l.port = uint16(firstDynamicPort + rand.N(dynamicPorts))
		}
		if l.door, err = m.listen(l.port, l.queue); port != 0 || !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Accept returns the next call, or [net.ErrClosed]. Close each call soon: while
// 16 are open, further callers wait.
func (l *Listener) Accept() (*Call, error) {
	select {
	case <-l.closed:
		return nil, net.ErrClosed
	case call := <-l.queue:
		l.door.recheck()
		return call, nil
	}
}

// Port returns the port that was taken.
func (l *Listener) Port() uint16 { return l.port }

// Close frees the port, and hangs up on the calls that were not accepted.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.closing.Do(func() {
		close(l.closed)
		err = l.door.close()
		for {
			select {
			case call := <-l.queue:
				call.Close()
			default:
				return
			}
		}
	})
	return err
}

// Dial calls a port of a domain, which may be this one. It waits while the
// listener is busy. The error wraps [syscall.ECONNREFUSED] if nobody is there.
func Dial(ctx context.Context, backend grant.Backend, domain grant.DomainID, port uint16) (*Call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m, err := mediumOf(backend)
	if err != nil {
		return nil, err
	}
	done, err := awaitTurn(ctx, target{backend, domain, port})
	if err != nil {
		return nil, err
	}
	defer done()
	return m.dial(ctx, domain, port)
}
