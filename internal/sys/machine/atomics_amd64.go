package machine

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// compareAndSwap changes a word of 0 to 1. It is in assembly because under the race
// detector, package atomic reads the word first.
//
//go:noescape
func compareAndSwap(word *byte)

// SplitsAtomics reports whether this machine runs an atomic instruction as a load and then
// a store. QEMU's emulator does that whenever one thread runs all of a guest's CPUs. It is
// sound within the guest, but not in memory that the guest shares with others.
//
// Page faults give it away. A whole instruction faults once on a fresh page, as a write. A
// split one faults for its load, which gets the page of zeros, and again for its store.
func SplitsAtomics() (split bool, err error) {
	// A fault from elsewhere can only add to a count, so one low count is proof.
	const tries = 16
	pageSize := os.Getpagesize()
	mem, err := unix.Mmap(-1, 0, tries*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return false, fmt.Errorf("cannot test atomic instructions: %w", err)
	}
	defer func() { err = errors.Join(err, unix.Munmap(mem)) }()
	// These keep the pages fresh despite mlockall and huge pages. A kernel that refuses one lacks that feature.
	_ = unix.Munlock(mem)
	_ = unix.Madvise(mem, unix.MADV_NOHUGEPAGE)
	_ = unix.Madvise(mem, unix.MADV_DONTNEED)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for page := range tries {
		before := minorFaults()
		compareAndSwap(&mem[page*pageSize])
		if minorFaults()-before < 2 {
			return false, nil
		}
	}
	return true, nil
}

// minorFaults returns the calling thread's count, or 0 in a sandbox that keeps none.
func minorFaults() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage)
	return usage.Minflt
}
