package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
)

// usage is what one process holds.
type usage struct {
	Resident    int // bytes, without files and the region
	Heap        int // bytes; measured only at rest
	Descriptors int
	Goroutines  int
}

func ownUsage(atRest bool) (u usage, err error) {
	if atRest {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		u.Heap = int(m.HeapAlloc)
	}
	var size, resident, shared int
	statm, errMemory := os.ReadFile("/proc/self/statm")
	_, errScan := fmt.Sscan(string(statm), &size, &resident, &shared)
	open, errOpen := os.ReadDir("/proc/self/fd")
	u.Resident, u.Descriptors, u.Goroutines = (resident-shared)*os.Getpagesize(), len(open), runtime.NumGoroutine()
	return u, errors.Join(errMemory, errScan, errOpen)
}

// checkRest compares a process at rest with what it was before any traffic. The
// allowances are for what is made on first use.
func checkRest(before, after usage) error {
	if after.Heap > before.Heap+1<<20 || after.Descriptors > before.Descriptors+4 || after.Goroutines > before.Goroutines+4 {
		return fmt.Errorf("a worker at rest has %v, and began with %v", after, before)
	}
	return nil
}

func (u usage) String() string {
	return fmt.Sprintf("%d KiB of heap, %d descriptors and %d goroutines", u.Heap>>10, u.Descriptors, u.Goroutines)
}

// minTrend is how many seconds it takes for resident memory to settle.
const minTrend = 60

// checkTrend finds growth outside Go's heap too. It takes a sample for each second.
func checkTrend(resident []int) error {
	if len(resident) < minTrend {
		return nil
	}
	third := len(resident) / 3
	if early, late := slices.Max(resident[:third]), slices.Min(resident[2*third:]); late > early {
		return fmt.Errorf("%w: resident memory was at most %d MiB in the first third, and at least %d MiB in the last", errLeak, early>>20, late>>20)
	}
	return nil
}
