package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"runtime/cgo"
	"sync"
	"time"
	"unsafe"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
)

// reminderInterval is how often C is told that some area is unfit.
const reminderInterval = 50 * time.Millisecond

// An areaWatch has the areas that are still shared, and reminds C of those that are unfit.
type areaWatch struct {
	changed chan struct{}

	mu     sync.Mutex // guards the fields below
	shared map[*pool.Area]struct{}
	due    bool   // C has not fetched the latest reminder
	stop   func() // ends the goroutine; nil until the first area
}

var areas = areaWatch{changed: make(chan struct{}, 1), shared: map[*pool.Area]struct{}{}}

func (w *areaWatch) add(a *pool.Area) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shared[a] = struct{}{}
	if w.stop == nil {
		w.start()
	}
	// The pool may have told of a change before the area was here.
	if a.Health() != nil {
		syncx.Notify(w.changed)
	}
}

func (w *areaWatch) remove(a *pool.Area) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.shared, a)
}

// start begins the goroutine. The caller holds w.mu.
func (w *areaWatch) start() {
	unwatch := rank.WatchBackends(w.changed)
	stopping := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { w.run(stopping) })
	w.stop = func() {
		unwatch()
		close(stopping)
		running.Wait()
	}
}

func (w *areaWatch) run(stopping <-chan struct{}) {
	var again <-chan time.Time
	for {
		select {
		case <-stopping:
			return
		case <-w.changed:
		case <-again:
		}
		if w.noteUnfit() {
			rank.Node.Summon()
			again = time.After(reminderInterval)
		}
	}
}

// noteUnfit makes a reminder due if any area is unfit, and reports whether one is.
func (w *areaWatch) noteUnfit() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.due = false
	for a := range w.shared {
		w.due = w.due || a.Health() != nil
	}
	return w.due
}

// close ends the goroutine, and gives up the areas that C has failed to close.
func (w *areaWatch) close() {
	if w.stop == nil {
		return
	}
	w.stop()
	w.stop = nil
	w.due = false
	for a := range w.shared {
		_ = a.Close() // A sweep frees whatever this leaves.
	}
	clear(w.shared)
}

//export xs_go_areas_due
func xs_go_areas_due() C.bool {
	areas.mu.Lock()
	defer areas.mu.Unlock()
	due := areas.due
	areas.due = false
	return C.bool(due)
}

// wholePages rounds the size of an area up.
func wholePages(size C.size_t) (int, error) {
	if size == 0 || size > math.MaxInt/2 {
		return 0, fmt.Errorf("an area cannot have %d bytes", size)
	}
	return (int(size) + shm.PageSize - 1) / shm.PageSize * shm.PageSize, nil
}

// handOver gives C an area, or else the reason why there is none.
func handOver(a *pool.Area, err error, out *C.xs_shared_area, why *C.xs_reason) C.bool {
	if err != nil {
		setReason(why, err.Error())
		return false
	}
	areas.add(a)
	*out = C.xs_shared_area{
		handle:       C.uintptr_t(cgo.NewHandle(a)),
		pages:        unsafe.Pointer(&a.Bytes()[0]),
		pages_size:   C.size_t(len(a.Bytes())),
		mapping:      unsafe.Pointer(&a.Mapping()[0]),
		mapping_size: C.size_t(len(a.Mapping())),
	}
	return true
}

func lookUpArea(handle C.uintptr_t) *pool.Area { return cgo.Handle(handle).Value().(*pool.Area) }

//export xs_go_area_offer
func xs_go_area_offer(size C.size_t, handles *C.uintptr_t, count C.size_t, ticket *C.xs_area_ticket, out *C.xs_shared_area, why *C.xs_reason) C.bool {
	rounded, err := wholePages(size)
	if err != nil {
		return handOver(nil, err, out, why)
	}
	var links []*node.Peer
	for _, handle := range unsafe.Slice(handles, count) {
		links = append(links, lookUp(handle).link)
	}
	a, offered, err := rank.OfferArea(links, rounded)
	copy(bytesAt(unsafe.Pointer(ticket), C.sizeof_xs_area_ticket), offered[:])
	return handOver(a, err, out, why)
}

//export xs_go_area_map
func xs_go_area_map(owner C.uintptr_t, ticket *C.xs_area_ticket, size C.size_t, out *C.xs_shared_area, why *C.xs_reason) C.bool {
	rounded, err := wholePages(size)
	if err != nil {
		return handOver(nil, err, out, why)
	}
	a, err := rank.MapArea(pool.AreaTicket(bytesAt(unsafe.Pointer(ticket), C.sizeof_xs_area_ticket)), rounded)
	if err == nil {
		lookUp(owner).link.NoteMapping()
	}
	return handOver(a, err, out, why)
}

//export xs_go_area_check
func xs_go_area_check(handle C.uintptr_t, why *C.xs_reason) C.xs_area_health {
	err := lookUpArea(handle).Health()
	if err == nil {
		return C.XS_AREA_FIT
	}
	setReason(why, err.Error())
	if errors.Is(err, shm.ErrLost) {
		return C.XS_AREA_LOST
	}
	return C.XS_AREA_DRAINED
}

// xs_go_area_release gives up the pages of an area whose mapping C has replaced.
//
//export xs_go_area_release
func xs_go_area_release(handle C.uintptr_t) {
	a := lookUpArea(handle)
	areas.remove(a)
	_ = a.Release() // A sweep frees whatever this leaves, and the next offer tells of damage.
}

//export xs_go_area_close
func xs_go_area_close(handle C.uintptr_t) {
	a := lookUpArea(handle)
	cgo.Handle(handle).Delete()
	areas.remove(a)
	_ = a.Close() // A sweep frees whatever this leaves, and the next offer tells of damage.
}
