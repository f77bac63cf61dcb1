package doctor

import (
	"errors"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/xen"
)

func TestGrantLimitIsToBeRaisedOnlyWhileThatHelps(t *testing.T) {
	for pages, helps := range map[int64]bool{1024: true, 8192: false} {
		if cure := budgetCure(grant.Space{Total: pages * grant.PageSize}); strings.Contains(cure, "raise") != helps {
			t.Errorf("with %d pages: %s", pages, cure)
		}
	}
}

func TestSaveInterlockIsExplained(t *testing.T) {
	for _, c := range []struct {
		found, left xen.InterlockState
		err         error
		result      Result
		says        string
		needsDrain  bool
	}{
		{xen.InterlockClear, xen.InterlockClear, nil, OK, "not set", false},
		{xen.InterlockHeld, xen.InterlockHeld, nil, OK, "held by running processes", true},
		{xen.InterlockLeftBehind, xen.InterlockLeftBehind, nil, Warning, "grants open, so xl refuses", true},
		{xen.InterlockLeftBehind, xen.InterlockClear, nil, Warning, "it is clear now", true},
		{xen.InterlockMissing, xen.InterlockMissing, nil, Warning, "cannot set", true},
		{xen.InterlockClear, xen.InterlockClear, errors.New("xenstore is silent"), Warning, "xenstore is silent", false},
	} {
		var checks []Check
		checker{checks: &checks}.saveInterlock(c.found, c.left, c.err)
		if len(checks) != 1 {
			t.Fatalf("%+v gave %+v", c, checks)
		}
		got := checks[0]
		namesDrain := strings.Contains(got.Detail+got.Cure, "xsctl drain")
		if got.Result != c.result || !strings.Contains(got.Detail, c.says) || namesDrain != c.needsDrain {
			t.Errorf("%+v gave %+v", c, got)
		}
	}
}
