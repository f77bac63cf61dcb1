package testkit

import (
	"testing"
	"time"

	"github.com/xensock/xensock/internal/granthook"
)

// SlowRegionFile makes a region whose mappings in this process seem uncached. There
// can be one at a time.
func SlowRegionFile(t testing.TB) string {
	slow := RegionFile(t, 4<<20)
	granthook.Drag.Store(new(func(path string) {
		if path == slow {
			time.Sleep(100 * time.Microsecond)
		}
	}))
	t.Cleanup(func() { granthook.Drag.Store(nil) })
	return slow
}
