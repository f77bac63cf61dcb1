package vmnet

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A xenDoor is a port's node, and the goroutines that answer the knocks in it.
type xenDoor struct {
	xenMedium
	port    uint16
	queue   chan<- *Call
	claim   *xen.Claim
	knocks  nodeWatch
	calls   atomic.Int32  // that have their nodes still
	busy    atomic.Bool   // with knocks
	heard   chan struct{} // a hint that somebody has knocked
	closing chan struct{}
	running sync.WaitGroup
}

func (m xenMedium) listen(port uint16, queue chan<- *Call) (door, error) {
	m.sweep()
	path := portPath(port)
	claim, err := xen.ClaimNode(path)
	if errors.Is(err, xen.ErrClaimed) {
		return nil, fmt.Errorf("%w: port %d of domain %d is taken (choose another, or port 0 for any)", syscall.EADDRINUSE, port, m.self)
	} else if err != nil {
		return nil, err
	}
	d := &xenDoor{xenMedium: m, port: port, queue: queue, claim: claim, heard: make(chan struct{}, 1), closing: make(chan struct{})}
	if err := d.open(); err != nil {
		_ = m.store.Remove(path) // failing that, a sweep does it
		claim.Release()
		return nil, withQuotaCure(err)
	}
	d.knocks = m.watch(d.knocksPath())
	d.running.Go(d.run)
	d.running.Go(d.pulse)
	return d, nil
}

func (d *xenDoor) knocksPath() string { return portPath(d.port) + knocksNode }

func (d *xenDoor) open() error {
	if err := d.clearKnocks(); err != nil {
		return err
	}
	if err := d.store.ShareWithAll(portPath(d.port), d.self); err != nil {
		return err
	}
	return d.beat()
}

// clearKnocks loses no caller, since they knock again.
func (d *xenDoor) clearKnocks() error {
	if err := d.store.Remove(d.knocksPath()); err != nil && !absent(err) {
		return err
	}
	if err := d.store.Write(d.knocksPath(), ""); err != nil {
		return err
	}
	return d.store.OpenToAll(d.knocksPath(), d.self)
}

func (d *xenDoor) beat() error { return d.store.Write(portPath(d.port), fmt.Sprint(now())) }

// pulse shows callers that this process lives, however long their answers take.
// One that is answered at once needs no such sign.
func (d *xenDoor) pulse() {
	for {
		select {
		case <-d.closing:
			return
		case <-d.heard:
		}
		select {
		case <-d.closing:
			return
		case <-time.After(knockInterval):
		}
		_ = d.beat() // the next knock brings another
		if d.busy.Load() {
			syncx.Notify(d.heard)
		}
	}
}

func (d *xenDoor) run() {
	var retry <-chan time.Time
	for {
		select {
		case <-d.closing:
			return
		case <-d.knocks.changed:
		case <-d.knocks.poll():
		case <-retry:
		}
		// Any domain can remove the node, or leave a knock that cannot be removed alone.
		retry = nil
		if d.answerAll() != nil && d.clearKnocks() != nil {
			retry = time.After(knockInterval)
		}
	}
}

func (d *xenDoor) answerAll() error {
	names, err := d.store.List(d.knocksPath())
	if err != nil {
		return err
	}
	d.busy.Store(true)
	defer d.busy.Store(false)
	for _, name := range names {
		syncx.Notify(d.heard)
		select {
		case <-d.closing:
			return nil
		default:
		}
		if d.calls.Load() >= granthook.Slots || len(d.queue) == cap(d.queue) {
			return nil
		}
		d.answer(name)
		if err := d.store.Remove(d.knocksPath() + "/" + name); err != nil {
			return err
		}
	}
	return nil
}

// answer ignores a knock that is forged, stale or repeated. If it fails, the
// caller knocks again.
func (d *xenDoor) answer(name string) {
	number, id, _ := strings.Cut(name, "-")
	peer, err := xen.ParseDomain(number)
	if err != nil || len(id) != callIDSize || name != knockName(peer, id) {
		return
	}
	theirs := callsDir + "/" + id
	if value, _ := d.store.Read(inHome(peer, theirs)); value != dialling(d.self, d.port) {
		return
	}
	w, err := d.newWire(peer, answersDir+"/"+name, theirs, "")
	if err != nil {
		return
	}
	d.calls.Add(1)
	w.released = func() {
		d.calls.Add(-1)
		d.recheck()
	}
	w.publish(false)
	if w.unreachable != nil {
		w.Close()
		return
	}
	d.queue <- d.newCall(w)
}

func (d *xenDoor) recheck() { syncx.Notify(d.knocks.changed) }

func (d *xenDoor) close() error {
	close(d.closing)
	d.running.Wait()
	d.knocks.close()
	defer d.claim.Release()
	return d.store.Remove(portPath(d.port))
}

func withQuotaCure(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.E2BIG) {
		return fmt.Errorf("%w (this guest has too many listeners or unfinished dials for xenstore's quotas: close some, or raise xenstored's --entry-nb and --entry-size)", err)
	}
	return err
}
