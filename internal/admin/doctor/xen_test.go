package doctor

import (
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
)

func TestGrantLimitIsToBeRaisedOnlyWhileThatHelps(t *testing.T) {
	for pages, helps := range map[int64]bool{1024: true, 8192: false} {
		if cure := budgetCure(grant.Space{Total: pages * grant.PageSize}); strings.Contains(cure, "raise") != helps {
			t.Errorf("with %d pages: %s", pages, cure)
		}
	}
}
