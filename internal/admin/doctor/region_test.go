package doctor

import (
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/testkit/slowregion"
)

func TestSlowMemoryIsBroken(t *testing.T) {
	var checks []Check
	checker{checks: &checks}.memory(slowregion.Slowed(grant.Memory{Path: "r", Mapping: grant.MappedFile}))
	if c := checks[0]; c.Name != "memory" || c.Result != Broken || !strings.Contains(c.Detail, "links use TCP") || !strings.Contains(c.Cure, "/dev/shm") {
		t.Errorf("%+v", checks)
	}
}

func TestUnmeasuredMemoryIsNotCalledFast(t *testing.T) {
	var checks []Check
	checker{checks: &checks}.memory(grant.Memory{Path: "r", Mapping: grant.MappedSysfs})
	if len(checks) != 1 || checks[0].Result != Untested || strings.Contains(checks[0].Detail, "fast") {
		t.Errorf("%+v", checks)
	}
}
