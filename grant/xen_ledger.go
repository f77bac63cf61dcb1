package grant

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/xen"
)

// xenCeiling is the most pages that a guest grants, whatever gntalloc allows.
// Disk and network drivers draw on the same table, whose size a process cannot
// ask for. This is a quarter of the default.
const xenCeiling = 8192

// A xenLedger counts the pages that all processes of a guest have granted, which
// the kernel does not tell. Each locks one byte of the gntalloc device per page,
// in a lane of its own, so the count drops with the grants when a process dies.
type xenLedger struct {
	fd   int
	lane int64 // the offset of this ledger's lock
	held int
}

func newXenLedger(fd int) xenLedger {
	const laneSize = 1 << 16 // which leaves 2^46 lanes, too many to collide
	return xenLedger{fd: fd, lane: rand.Int64N(1<<46) * laneSize}
}

// take enters pages in the ledger, if the guest then stays within limit and the
// ceiling. It returns how many were granted before.
func (l *xenLedger) take(pages, limit int) (granted int, err error) {
	// Locking before counting lets two racing processes both fail, but never
	// both succeed, and needs no lock that a stopped process could hold.
	claim := min(pages, xenCeiling+1)
	if err := l.lock(unix.F_WRLCK, l.held, claim); err != nil {
		return 0, err
	}
	l.held += claim
	total, err := l.count()
	granted = total - claim
	if err == nil && total > min(limit, xenCeiling) {
		err = xenOutOfPages(pages, granted, limit)
	}
	if err != nil {
		return 0, errors.Join(err, l.give(claim))
	}
	return granted, nil
}

func (l *xenLedger) give(pages int) error {
	l.held -= pages
	return l.lock(unix.F_UNLCK, l.held, pages)
}

func (l *xenLedger) lock(kind int16, offset, pages int) error {
	lock := unix.Flock_t{Type: kind, Start: l.lane + int64(offset), Len: int64(pages)}
	if err := unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &lock); err != nil {
		return fmt.Errorf("cannot count grants by locking the gntalloc device: %w", err)
	}
	return nil
}

// count returns the pages of all ledgers.
func (l *xenLedger) count() (int, error) {
	others, err := l.lockedByOthers(0, math.MaxInt64)
	return l.held + int(min(others, math.MaxInt32)), err
}

func (l *xenLedger) lockedByOthers(from, to int64) (int64, error) {
	if from >= to {
		return 0, nil
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
	if err := unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_GETLK, &lock); err != nil {
		return 0, fmt.Errorf("cannot count grants by the locks on the gntalloc device: %w", err)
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

// grant returns pages that are in the ledger. It needs b.mu.
func (b *xenBackend) grant(reader xen.Domain, pages int) (*xen.Grant, error) {
	limit, err := xen.Limit()
	if err != nil {
		return nil, err
	}
	granted, err := b.ledger.take(pages, limit)
	if err != nil {
		return nil, err
	}
	g, err := b.allocator.Grant(reader, pages)
	switch {
	case err == nil:
		return g, nil
	case errors.Is(err, unix.ENOSPC):
		err = xenKernelOutOfPages(pages, granted, limit)
	default:
		err = fmt.Errorf("cannot grant %d pages to domain %d: %w", pages, reader, err)
	}
	return nil, errors.Join(err, b.ledger.give(pages))
}

// free undoes grant. It needs b.mu.
func (b *xenBackend) free(g *xen.Grant) error {
	return errors.Join(g.Free(), b.ledger.give(len(g.Refs)))
}
