//go:build mpi

package e2e

import (
	"os"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestInstallRefusesAnOpenMPIThatLoadsNoComponents(t *testing.T) {
	t.Parallel()
	stage := t.TempDir()
	// The parameter does what --disable-dlopen does. With -o, nothing is built.
	out, err := tryMake("-o", "all", "install", "DESTDIR="+stage, "OMPI_MCA_mca_base_component_disable_dlopen=1")
	if err == nil || !strings.Contains(out, "--disable-dlopen") {
		t.Errorf("want a refusal, got %v:\n%s", err, out)
	}
	if installed := Must(os.ReadDir(stage)); len(installed) > 0 {
		t.Errorf("it has installed %v", installed)
	}
}
