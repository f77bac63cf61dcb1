// Package slowregion registers a region back end that reports the timings of uncached
// memory for the files that it has made, since no file can really be that slow.
package slowregion

import (
	"os"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/testkit"
)

const suffix = ".slow"

// File makes a region that pools take for too slow to beat TCP.
func File(t testing.TB) string {
	fast := testkit.RegionFile(t, 4<<20)
	testkit.Check(t, os.Rename(fast, fast+suffix))
	return fast + suffix
}

// Slowed returns m with the timings of uncached memory.
func Slowed(m shm.Memory) shm.Memory {
	m.Speed, m.Ordinary = 80e6, 15000e6
	return m
}

type backend struct{ *region.Backend }

func (b backend) Memory() shm.Memory { return Slowed(b.Backend.Memory()) }

func init() {
	open := pool.Openers[shm.Region]
	pool.Openers[shm.Region] = func(o pool.Options) ([]shm.Driver, error) {
		opened, err := open(o)
		if len(opened) == 1 && strings.HasSuffix(o.Region, suffix) {
			opened[0] = backend{opened[0].(*region.Backend)}
		}
		return opened, err
	}
}
