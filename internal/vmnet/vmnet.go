// Package vmnet connects two guests that have no network, through a region or
// through xenstore. A [Call] carries their handshake, and costs no offer. It
// then becomes a [Channel] in shared pages.
//
// Nothing that a peer writes is trusted. Its domain ID is proved under Xen, and
// only claimed in a region.
//
// Locks are taken in this order: an acceptor's, a Call's, a Channel's or a storeStream's,
// that of pollers, and the back end's.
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

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/shm/region/layout"
	shmxen "github.com/xensock/xensock/internal/shm/xen"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A transport carries calls through one kind of back end.
type transport interface {
	// listen puts each call in the queue, if it has room, until the acceptor is closed.
	listen(port uint16, queue chan<- *Call) (acceptor, error)
	dial(ctx context.Context, domain shm.DomainID, port uint16) (*Call, error)
}

// An acceptor is a transport's end of a Listener.
type acceptor interface {
	// resume says that the queue has room again.
	resume()
	close() error
}

// A regionBackend is what this package needs of a [region.Backend].
type regionBackend interface {
	Directory() (region.Directory, error)
}

func transportOf(backend shm.Backend) (transport, error) {
	switch b := backend.(type) {
	case regionBackend:
		directory, err := b.Directory()
		return regionTransport{backend, directory}, err
	case *shmxen.Backend:
		store, err := b.Store()
		return xenTransport{b, store, xen.Domain(b.Identity().Domain)}, err
	}
	return nil, fmt.Errorf("guests cannot meet through the %v back end (use a region, or Xen)", backend.Identity().Kind)
}

// Backlog is how many calls a Listener has open at once. Further diallers wait.
const Backlog = layout.MailboxSlots

// A Listener takes calls to one port of this guest.
type Listener struct {
	port     uint16
	acceptor acceptor
	queue    chan *Call // is closed after the acceptor
	closing  sync.Once
}

// Port 0 stands for one of the dynamic ports.
const (
	firstDynamicPort = 49152
	dynamicPorts     = 1<<16 - firstDynamicPort
)

// Listen takes a port, or any free one for port 0. The error wraps
// [syscall.EADDRINUSE] if a living process of this guest has it.
func Listen(backend shm.Backend, port uint16) (*Listener, error) {
	m, err := transportOf(backend)
	if err != nil {
		return nil, err
	}
	l := &Listener{port: port, queue: make(chan *Call, Backlog)}
	// A guest can have only a small part of the dynamic ports at once.
	for range 64 {
		if port == 0 {
			l.port = uint16(firstDynamicPort + rand.N(dynamicPorts))
		}
		l.acceptor, err = m.listen(l.port, l.queue)
		if port != 0 || !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Accept returns the next call, or [net.ErrClosed]. Close each call soon: see Backlog.
func (l *Listener) Accept() (*Call, error) {
	call, open := <-l.queue
	if !open {
		return nil, net.ErrClosed
	}
	l.acceptor.resume()
	return call, nil
}

// Port returns the port that was taken.
func (l *Listener) Port() uint16 { return l.port }

// Close frees the port, and hangs up on the calls that were not accepted.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.closing.Do(func() {
		err = l.acceptor.close()
		close(l.queue)
		for call := range l.queue {
			call.Close()
		}
	})
	return err
}

// Dial calls a port of a domain, which may be this one. It waits while the
// listener is busy. The error wraps [syscall.ECONNREFUSED] if nobody is there.
func Dial(ctx context.Context, backend shm.Backend, domain shm.DomainID, port uint16) (*Call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m, err := transportOf(backend)
	if err != nil {
		return nil, err
	}
	slots, leave := joinDialQueue(target{backend, domain, port})
	defer leave()
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
		return m.dial(ctx, domain, port)
	case <-ctx.Done():
		return nil, unanswered(ctx, domain, port)
	}
}

// maxDials is how many of this process's dials try one listener. The rest
// queue here, where waiting costs nothing.
const maxDials = 4

type target struct {
	backend shm.Backend
	domain  shm.DomainID
	port    uint16
}

// A dialQueue is this process's dials to one target.
type dialQueue struct {
	slots  chan struct{} // has an element for each that is under way
	length int           // under the lock of dialQueues
}

var dialQueues = struct {
	sync.Mutex
	to map[target]*dialQueue
}{to: make(map[target]*dialQueue)}

// joinDialQueue returns the slots of the target's queue, which lasts until all have left it.
func joinDialQueue(t target) (slots chan struct{}, leave func()) {
	dialQueues.Lock()
	defer dialQueues.Unlock()
	q := dialQueues.to[t]
	if q == nil {
		q = &dialQueue{slots: make(chan struct{}, maxDials)}
		dialQueues.to[t] = q
	}
	q.length++
	return q.slots, func() {
		dialQueues.Lock()
		defer dialQueues.Unlock()
		q.length--
		if q.length == 0 {
			delete(dialQueues.to, t)
		}
	}
}

// unanswered is the error of a dial whose context has ended.
func unanswered(ctx context.Context, domain shm.DomainID, port uint16) error {
	return fmt.Errorf("port %d of domain %d did not take the call, because its listener is busy or its guest is not running: %w", port, domain, ctx.Err())
}
