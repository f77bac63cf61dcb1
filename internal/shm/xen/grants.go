package xen

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

// maxGrants is the most pages that a guest grants, whatever gntalloc allows.
// Disk and network drivers draw on the same table, whose size a process cannot
// ask for. This is a quarter of the default.
const maxGrants = 8192

// A ledger counts the pages that all processes of a guest have granted, which
// the kernel does not tell. Each locks one byte of the gntalloc device per page,
// in a range of its own, so the count drops with the grants when a process dies.
type ledger struct {
	fd   int
	base int64 // the offset of this ledger's lock
	held int
}

func newLedger(fd int) ledger {
	const rangeSize = 1 << 16 // which leaves 2^46 ranges, too many to collide
	return ledger{fd: fd, base: rand.Int64N(1<<46) * rangeSize}
}

// take enters pages in the ledger, if the guest then stays within limit and the
// ceiling. It returns how many were granted before.
func (l *ledger) take(pages, limit int) (granted int, err error) {
	// Locking before counting lets two racing processes both fail, but never
	// both succeed, and needs no lock that a stopped process could hold.
	claim := min(pages, maxGrants+1)
	if err := l.add(claim); err != nil {
		return 0, err
	}
	total, err := l.count()
	granted = total - claim
	if err == nil && total > min(limit, maxGrants) {
		err = outOfPages(pages, granted, limit)
	}
	if err != nil {
		return 0, errors.Join(err, l.give(claim))
	}
	return granted, nil
}

func (l *ledger) add(pages int) error {
	err := l.lock(unix.F_WRLCK, l.held, pages)
	if err == nil {
		l.held += pages
	}
	return err
}

func (l *ledger) give(pages int) error {
	l.held -= pages
	return l.lock(unix.F_UNLCK, l.held, pages)
}

func (l *ledger) lock(kind int16, offset, pages int) error {
	lock := unix.Flock_t{Type: kind, Start: l.base + int64(offset), Len: int64(pages)}
	if err := unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &lock); err != nil {
		return fmt.Errorf("cannot count grants by locking a device in /dev/xen: %w", err)
	}
	return nil
}

// count returns the pages of all ledgers.
func (l *ledger) count() (int, error) {
	others, err := l.lockedByOthers(0, math.MaxInt64)
	return l.held + int(min(others, math.MaxInt32)), err
}

func (l *ledger) lockedByOthers(from, to int64) (int64, error) {
	if from >= to {
		return 0, nil
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
	if err := unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_GETLK, &lock); err != nil {
		return 0, fmt.Errorf("cannot count grants by the locks on a device in /dev/xen: %w", err)
	}
	if lock.Type == unix.F_UNLCK {
		return 0, nil
	}
	// The kernel names any one lock in the range, not the lowest.
	start, end := max(lock.Start, from), to
	if lock.Len > 0 && lock.Len < to-lock.Start {
		end = lock.Start + lock.Len
	}
	below, err := l.lockedByOthers(from, start)
	if err != nil {
		return 0, err
	}
	above, err := l.lockedByOthers(end, to)
	return below + end - start + above, err
}

// A granter grants pages, and keeps the ledger in step.
type granter struct {
	allocator *sysxen.Allocator
	ledger    ledger
}

func (gr *granter) grant(reader sysxen.Domain, pages int, access sysxen.Access) (*sysxen.Grant, error) {
	limit, err := sysxen.Limit()
	if err != nil {
		return nil, err
	}
	granted, err := gr.ledger.take(pages, limit)
	if err != nil {
		return nil, err
	}
	g, err := gr.allocator.Grant(reader, pages, access)
	switch {
	case err == nil:
		return g, nil
	case errors.Is(err, unix.ENOSPC):
		err = fmt.Errorf("%w: %d wanted, and xensock has granted %d of this guest's %d, but other programs hold the rest or the grant table is full (%s; or raise max_grant_frames in the guest's xl configuration)",
			shm.ErrNoSpace, pages, granted, limit, raiseLimit)
	default:
		err = fmt.Errorf("cannot grant %d pages to domain %d: %w", pages, reader, err)
	}
	return nil, errors.Join(err, gr.ledger.give(pages))
}

func (gr *granter) free(g *sysxen.Grant) error {
	return errors.Join(g.Free(), gr.ledger.give(len(g.Refs)))
}

// A lingerList delays the freeing of offers that the peer still maps.
//
// When a grant is freed while the peer has it mapped, Linux stops counting it
// against gntalloc's limit, but takes such entries back into the grant table at
// only ten a second. Links that come and go would fill the table, and starve the
// disk and network drivers. So a joined offer lingers after Close, still in the
// ledger, until the peer's index shows that the peer has unmapped it. An area
// lingers likewise, until its holders have lowered their flags.
type lingerList struct {
	mu     *sync.Mutex // the back end's, which the timer takes
	offers []lingerer
	timer  *time.Timer // nil unless a sweep is due
}

// A lingerer is an offer or an area that its owner has closed.
type lingerer interface {
	isMappedByPeer() bool
	free() error
}

const (
	firstSweep   = 10 * time.Millisecond
	longestSweep = time.Second
	// closeGrace is how long a closing back end waits for peers that are
	// closing too, as at the end of a job.
	closeGrace = 200 * time.Millisecond
)

// add frees an offer at once if it can.
func (l *lingerList) add(o lingerer) error {
	if !o.isMappedByPeer() {
		return o.free()
	}
	l.offers = append(l.offers, o)
	if l.timer == nil {
		l.sweepAfter(firstSweep)
	}
	return nil
}

// sweep frees the offers that need linger no more.
func (l *lingerList) sweep() {
	l.offers = slices.DeleteFunc(l.offers, func(o lingerer) bool {
		if o.isMappedByPeer() {
			return false
		}
		_ = o.free() // its Close has returned, so there is nobody to tell
		return true
	})
}

func (l *lingerList) sweepAfter(delay time.Duration) {
	l.timer = time.AfterFunc(delay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.timer = nil
		l.sweep()
		if len(l.offers) > 0 {
			l.sweepAfter(min(2*delay, longestSweep))
		}
	})
}

// close leaves to the kernel what peers still map after the grace.
func (l *lingerList) close() (err error) {
	if l.timer != nil {
		l.timer.Stop()
	}
	end := time.Now().Add(closeGrace)
	l.sweep()
	for len(l.offers) > 0 && time.Now().Before(end) {
		time.Sleep(firstSweep)
		l.sweep()
	}
	for _, o := range l.offers {
		err = errors.Join(err, o.free())
	}
	l.offers = nil
	return err
}
