package btl

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/slowregion"
)

// logged runs a job of two ranks that exchange a little, and returns what they said.
func logged(t *testing.T, settings string, path Path) string {
	var logs [2]bytes.Buffer
	all := configs(settings, settings)
	all[0].Log, all[1].Log = &logs[0], &logs[1]
	ranks := joinAll(t, all...)
	Check(t, talk(bounded(t), ranks[0], ranks[1], 1, 100000))
	expectPath(t, ranks[0], 1, path)
	Check(t, Together(func() error { return ranks[0].Close(bounded(t)) }, func() error { return ranks[1].Close(bounded(t)) }))
	return logs[0].String() + logs[1].String()
}

func TestSlowRegion(t *testing.T) {
	settings := "btl=xensock,self;backends=region;region=" + slowregion.File(t)
	if log := logged(t, settings, PathTCP); strings.Count(log, "\n") != 1 || !strings.Contains(log, "using TCP") || !strings.Contains(log, "too slow to beat TCP") {
		t.Errorf("said %q", log)
	}
	if log := logged(t, settings+";require_shm=1", PathShared); !strings.Contains(log, "too slow to beat TCP") {
		t.Errorf("with require_shm, said %q", log)
	}
}

// The default selection has the module tcp, which would keep the peer for good.
func TestJobThatBeginsInADrainFindsAnotherRegion(t *testing.T) {
	away, home, device := newRegion(t), newRegion(t), filepath.Join(t.TempDir(), "device")
	Check(t, grant.DrainRegion(away, [16]byte{}))
	Check(t, os.Symlink(away, device))
	ranks := joinAll(t, configs("backends=region;region="+home, "backends=region;region="+device)...)
	Check(t, talk(bounded(t), ranks[0], ranks[1], 1, 100000))
	expectPath(t, ranks[0], 1, PathTCP)
	if why := ranks[0].Peers()[1].Why; !strings.Contains(why, "this guest is drained") {
		t.Fatalf("the reason is %q", why)
	}

	Check(t, os.Symlink(home, device+".new"))
	Check(t, os.Rename(device+".new", device))
	Eventually(t, "the ranks use the region", func() bool {
		Check(t, talk(bounded(t), ranks[0], ranks[1], 1, 100000))
		p := ranks[0].Peers()[1]
		return p.Shared != Traffic{} && strings.Contains(p.Why, "region back end")
	})
}

func TestRegionShare(t *testing.T) {
	t.Setenv("OMPI_COMM_WORLD_RANK", "0")
	t.Setenv("OMPI_COMM_WORLD_SIZE", "2")
	region := newRegion(t)
	settings := "backends=region;region=" + region + ";region_share="
	if log := logged(t, settings+"12k", PathTCP); !strings.Contains(log, "share of 6 KiB") {
		t.Errorf("said %q", log)
	}

	a, b := pair(t, settings+"256k")
	for range 8 {
		Check(t, talk(bounded(t), a, b, 1<<20, 1<<20))
	}
	expectPath(t, a, 1, PathShared)
	if s := Must(grant.InspectRegion(region)).Space; s.Total-s.Free > 256<<10 {
		t.Errorf("the job has %d bytes", s.Total-s.Free)
	}
}
