//go:build mpi

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/mpijob"
	. "github.com/xensock/xensock/internal/testkit"
)

func runMake(t *testing.T, args ...string) {
	if out, err := exec.Command("make", append([]string{"-C", root}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("make %v: %v\n%s", args, err, out)
	}
}

func TestInstallPutsTheComponentWhereOpenMPILooks(t *testing.T) {
	stage := t.TempDir()
	runMake(t, "install", "DESTDIR="+stage, "PREFIX=/opt/xs")
	own := Must(filepath.Glob(filepath.Join(stage, "usr/lib/*/openmpi/lib/*/mca_btl_xensock.so")))
	if len(own) != 1 {
		t.Fatalf("installed components: %v", own)
	}
	for _, path := range []string{
		filepath.Join(filepath.Dir(strings.TrimPrefix(own[0], stage)), "mca_btl_self.so"),
		filepath.Join(stage, "opt/xs/bin/xsvm"), filepath.Join(stage, "opt/xs/bin/xsctl"),
	} {
		Must(os.Stat(path))
	}

	home := t.TempDir()
	runMake(t, "install", "HOME="+home, "PREFIX="+home+"/.local")
	if out := ompiInfo(t, "HOME="+home); !strings.Contains(out, "btl_xensock_ring_size") {
		t.Errorf("Open MPI does not find a user's installation:\n%s", out)
	}
}

func TestOnlyTheComponentIsExported(t *testing.T) {
	out := Must(exec.Command("nm", "-D", "--defined-only", "--just-symbols", filepath.Join(componentDir(), "mca_btl_xensock.so")).Output())
	if string(out) != "mca_btl_xensock_component\n" {
		t.Errorf("exported symbols:\n%s", out)
	}
}

func TestRefusesAnotherOpenMPI(t *testing.T) {
	build := t.TempDir()
	component := filepath.Join(mpijob.ComponentDir(build), "mca_btl_xensock.so")
	runMake(t, component, "BUILD="+build, "ARCHIVE=build/obj/xensock_go.a", `CPPFLAGS=-DXS_BUILT_FOR=\"5.0.7\"`)
	j := locally(mpijob.Installation{Components: filepath.Dir(component)}).start(t, "-n 2 --mca btl default", traffic, "one 1")
	if j.passes("not loaded: it was built for Open MPI 5.0.7, and this is Open MPI 4.1"); strings.Contains(j.output(), "xensock: rank") {
		j.fatalf("the component ran all the same")
	}
}

func TestTellsOfAPMLThatBypassesIt(t *testing.T) {
	const ucx = "-n 2 -x UCX_TLS=posix,self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
	const advice = "add --mca pml ob1"
	here.start(t, ucx, traffic, "one 1").passes("ucx PML", advice)
	for _, options := range []string{ucx + " --mca btl default", "-n 2"} {
		if j := here.start(t, options, traffic, "one 1").passes(); strings.Contains(j.output(), advice) {
			j.fatalf("needless advice with %s", options)
		}
	}
}
