package doctor

import (
	"testing"

	"github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestPMIxHidesComponentsOnlyFromOpenMPI5(t *testing.T) {
	const setting = "mca_base_component_path = /usr/lib/pmix\n"
	for _, c := range []struct {
		version, settings string
		warnings          int
	}{{"5.0.7", setting, 1}, {"5.0.7", "# " + setting, 0}, {"4.1.4", setting, 0}} {
		lib := t.TempDir()
		shmtest.WriteFiles(t, lib, map[string]string{"pmix2/share/pmix-mca-params.conf": c.settings})
		var checks []Check
		checker{checks: &checks}.pmixPath(c.version, listing("path:pkglibdir:"+lib+"/openmpi/lib/openmpi40\n"))
		if len(checks) != c.warnings {
			t.Errorf("%+v gave %+v", c, checks)
		}
	}
}
