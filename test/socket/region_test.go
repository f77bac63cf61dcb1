package socket

import (
	"strings"
	"testing"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/slowregion"
)

// optional is a world on a region file in which a connection may use TCP.
func optional(region string) world {
	return newWorld("tcp", grant.Region, region).with(func(c *xensock.Config) { c.RequireShared = false })
}

// connect returns the status of a new connection that has carried data.
func connect(t *testing.T, w world) xensock.Status {
	l := w.listen(t)
	go echoAll(l)
	c := Must(w.tryDial(l.Addr().String()))
	t.Cleanup(func() { c.Close() })
	Check(t, ping(c, 1000))
	return c.Status()
}

func TestSlowRegionIsForThoseWithoutTCP(t *testing.T) {
	region := slowregion.File(t)
	w := optional(region)
	if s := connect(t, w); s.Shared || !strings.Contains(s.Why, "too slow to beat TCP") {
		t.Error(s)
	}
	for _, w := range []world{w.with(func(c *xensock.Config) { c.RequireShared = true }), newWorld("vm", grant.Region, region)} {
		if s := connect(t, w); !s.Shared {
			t.Error(s)
		}
	}
}

func TestRegionShareIsForAllConnections(t *testing.T) {
	// Both ends are in this process, and each starts with 20 KiB.
	w := optional(RegionFile(t, 4<<20)).with(func(c *xensock.Config) { c.RegionShare = 40 << 10 })
	if s := connect(t, w); !s.Shared {
		t.Error(s)
	}
	if s := connect(t, w); s.Shared || !strings.Contains(s.Why, "RegionShare") {
		t.Error(s)
	}
}
