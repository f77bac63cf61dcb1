package vmnet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A xenAcceptor is a port's node, and the goroutines that answer the requests in it.
type xenAcceptor struct {
	xenTransport
	port     uint16
	queue    chan<- *Call
	claim    *xen.Claim
	requests *xen.Watch
	calls    atomic.Int32       // that still have their nodes
	busy     atomic.Bool        // is answering requests
	heard    chan struct{}      // a hint that somebody has sent a request
	stop     context.CancelFunc // ends the goroutines
	running  sync.WaitGroup
}

func (t xenTransport) listen(port uint16, queue chan<- *Call) (acceptor, error) {
	t.sweep()
	path := portPath(port)
	claim, err := xen.ClaimNode(path)
	if errors.Is(err, xen.ErrClaimed) {
		return nil, fmt.Errorf("%w: port %d of domain %d is taken (choose another, or port 0 for any)", syscall.EADDRINUSE, port, t.self)
	} else if err != nil {
		return nil, err
	}
	a := &xenAcceptor{xenTransport: t, port: port, queue: queue, claim: claim, heard: make(chan struct{}, 1)}
	if err := a.open(); err != nil {
		_ = t.store.Remove(path) // failing that, a sweep does it
		claim.Release()
		return nil, withQuotaCure(err)
	}
	a.requests = t.store.Watch(a.requestsPath())
	ctx, stop := context.WithCancel(context.Background())
	a.stop = stop
	a.running.Go(func() { a.run(ctx) })
	a.running.Go(func() { a.sendHeartbeats(ctx) })
	return a, nil
}

func (a *xenAcceptor) requestsPath() string { return portPath(a.port) + requestsNode }

func (a *xenAcceptor) open() error {
	if err := a.clearRequests(); err != nil {
		return err
	}
	if err := a.store.ShareWithAll(portPath(a.port), a.self); err != nil {
		return err
	}
	return a.heartbeat()
}

// clearRequests loses no dialler, since each repeats its request.
func (a *xenAcceptor) clearRequests() error {
	if err := a.store.Remove(a.requestsPath()); err != nil && !xen.Absent(err) {
		return err
	}
	if err := a.store.Write(a.requestsPath(), ""); err != nil {
		return err
	}
	return a.store.OpenToAll(a.requestsPath(), a.self)
}

func (a *xenAcceptor) heartbeat() error { return a.store.Write(portPath(a.port), fmt.Sprint(now())) }

// sendHeartbeats shows diallers that this process lives, however long their answers take.
// One that is answered at once needs no such sign.
func (a *xenAcceptor) sendHeartbeats(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
		case <-a.heard:
		}
		if !syncx.Sleep(ctx, requestInterval) {
			return
		}
		_ = a.heartbeat() // the next request brings another
		if a.busy.Load() {
			syncx.Notify(a.heard)
		}
	}
}

func (a *xenAcceptor) run(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.requests.Changed:
		case <-a.requests.Poll(pollInterval):
		case <-retry:
		}
		// Any domain can remove the node, or leave a request that cannot be removed alone.
		retry = nil
		err := a.answerAll(ctx)
		if err != nil {
			err = a.clearRequests()
		}
		if err != nil {
			retry = time.After(requestInterval)
		}
	}
}

func (a *xenAcceptor) answerAll(ctx context.Context) error {
	names, err := a.store.List(a.requestsPath())
	if err != nil {
		return err
	}
	a.busy.Store(true)
	defer a.busy.Store(false)
	for _, name := range names {
		syncx.Notify(a.heard)
		if ctx.Err() != nil || a.calls.Load() >= Backlog || len(a.queue) == cap(a.queue) {
			return nil
		}
		a.answer(name)
		if err := a.store.Remove(a.requestsPath() + "/" + name); err != nil {
			return err
		}
	}
	return nil
}

// answer ignores a request that is forged, stale or repeated. If it fails, the
// dialler repeats its request.
func (a *xenAcceptor) answer(name string) {
	number, id, _ := strings.Cut(name, "-")
	peer, err := xen.ParseDomain(number)
	if err != nil || len(id) != callIDSize || name != requestName(peer, id) {
		return
	}
	theirs := callsDir + "/" + id
	if value, _ := a.store.Read(inHome(peer, theirs)); value != dialling(a.self, a.port) {
		return
	}
	s, err := a.newStream(peer, answersDir+"/"+name, theirs, "")
	if err != nil {
		return
	}
	a.calls.Add(1)
	s.released = func() {
		a.calls.Add(-1)
		a.resume()
	}
	s.publish(false)
	if s.unreachable != nil {
		s.Close()
		return
	}
	a.queue <- a.newCall(s)
}

func (a *xenAcceptor) resume() { syncx.Notify(a.requests.Changed) }

func (a *xenAcceptor) close() error {
	a.stop()
	a.running.Wait()
	_ = a.requests.Close()
	defer a.claim.Release()
	return a.store.Remove(portPath(a.port))
}

func withQuotaCure(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.E2BIG) {
		return fmt.Errorf("%w (this guest has too many listeners or unfinished dials for xenstore's quotas: close some, or raise xenstored's --entry-nb and --entry-size)", err)
	}
	return err
}
