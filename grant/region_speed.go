package grant

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/granthook"
)

// A Mapping is the way by which a process reaches a region's memory.
type Mapping string

// The mappings. What the hypervisor makes of the last two shows only in their speed.
const (
	MappedFile   Mapping = "file"   // a plain file, which is cached
	MappedDAX    Mapping = "dax"    // device DAX, which is cached
	MappedDevMem Mapping = "devmem" // ivshmem through /dev/mem, asked for as write-back
	MappedSysfs  Mapping = "sysfs"  // ivshmem through resource2, asked for as uncached
)

// Memory describes one process's mapping of a region.
type Memory struct {
	Path    string
	Mapping Mapping
	// Speed is the bytes a second at which it was read, a word at a time, and
	// Ordinary the same for the process's own memory. They show whether it is
	// cached, and are no benchmark. Both are zero if it was not timed.
	Speed, Ordinary int64
}

// Uncached memory takes 50 ns or more for a word, and cached memory under 1 ns.
// An emulator slows all memory alike.
const (
	leastSpeed   = 400e6 // 20 ns for a word
	mostSlowdown = 4
)

// Check returns an error, with the cure, if the memory is too slow to beat TCP.
func (m Memory) Check() error {
	if m.Speed >= leastSpeed || m.Speed*mostSlowdown >= m.Ordinary {
		return nil
	}
	cure := "give the guests a region on virtio-pmem, from xsctl region create --device pmem"
	switch m.Mapping {
	case MappedDevMem:
		cure = "end the programs that map that file, or " + cure
	case MappedFile, MappedDAX:
		cure = "keep the region's file in the host's ordinary memory, as in /dev/shm"
	}
	return fmt.Errorf("region %s is too slow to beat TCP, as uncached memory is: it reads at %d MB/s, and ordinary memory at %d MB/s (%s)",
		m.Path, m.Speed/1e6, m.Ordinary/1e6, cure)
}

// MemoryOf describes the memory of a region back end, as it was when opened. For
// any other back end it returns the zero Memory, which passes Check.
func MemoryOf(b Backend) Memory {
	if r, ok := b.(*region); ok {
		return r.memory
	}
	return Memory{}
}

// A pass is so much shorter than a time slice that even a busy CPU leaves most
// of them alone, and only the best counts. Uncached, all take about 0.2 ms.
const (
	timedPasses = 8
	timedWords  = 256
)

// measure only reads, and where others seldom write. It needs the guard.
func (f *regionFile) measure() Memory {
	own, drag := make([]atomic.Uint64, timedWords), granthook.Drag.Load()
	m := Memory{Path: f.path, Mapping: f.mapping}
	for range timedPasses {
		began := time.Now()
		readAll(own)
		m.Ordinary = max(m.Ordinary, speedSince(began))

		began = time.Now()
		readAll(f.words[processesAt-timedWords : processesAt])
		if drag != nil {
			(*drag)(f.path)
		}
		m.Speed = max(m.Speed, speedSince(began))
	}
	return m
}

//go:noinline
func readAll(words []atomic.Uint64) (sum uint64) {
	for i := range words {
		sum += words[i].Load()
	}
	return sum
}

func speedSince(began time.Time) int64 {
	return timedWords * wordSize * int64(time.Second) / max(int64(time.Since(began)), 1)
}
