package conntime

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A floor is two bare flags in a file's second page, as in ../testdata/pingpong.c.
type floor struct {
	own, peer *atomic.Uint64
	leader    bool
	turn      uint64
}

// openFloor comes before the connection, which thus orders the clearing of the flags.
func openFloor(path string, leader bool) (*floor, error) {
	if path == "-" {
		return nil, nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	page, err := unix.Mmap(int(file.Fd()), 4096, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	f := &floor{own: (*atomic.Uint64)(unsafe.Pointer(&page[0])), peer: (*atomic.Uint64)(unsafe.Pointer(&page[256])), leader: leader}
	if !leader {
		f.own, f.peer = f.peer, f.own
	}
	f.own.Store(0)
	return f, nil
}

// time is in ns, one way. It is 0 for a nil floor.
func (f *floor) time() float64 {
	if f == nil {
		return 0
	}
	f.bounce(300) // a core that has slept is slow at first
	return f.bounce(1000)
}

func (f *floor) bounce(trips int) float64 {
	start := time.Now()
	for range trips {
		f.turn++
		if f.leader {
			f.own.Store(f.turn)
		}
		for f.peer.Load() != f.turn {
		}
		if !f.leader {
			f.own.Store(f.turn)
		}
	}
	return float64(time.Since(start)) / float64(2*trips)
}
