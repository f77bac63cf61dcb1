//go:build mpi

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/test/internal/mpijob"
)

func tryMake(args ...string) (string, error) {
	out, err := exec.Command("make", append([]string{"-C", root}, args...)...).CombinedOutput()
	return string(out), err
}

func runMake(t *testing.T, args ...string) string {
	t.Helper()
	out, err := tryMake(args...)
	if err != nil {
		t.Fatalf("make %v: %v\n%s", args, err, out)
	}
	return out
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
		filepath.Join(filepath.Dir(own[0]), "mca_osc_xensock.so"), filepath.Join(filepath.Dir(own[0]), "mca_coll_xensock.so"),
		filepath.Join(filepath.Dir(own[0]), "mca_hook_xensock.so"), filepath.Join(filepath.Dir(own[0]), "libxensock-go.so"),
		filepath.Join(stage, "opt/xs/bin/xsvm"), filepath.Join(stage, "opt/xs/bin/xsctl"),
		filepath.Join(stage, "opt/xs/share/man/man1/xsctl-attach.1"), filepath.Join(stage, "opt/xs/share/zsh/site-functions/_xsctl"),
	} {
		Must(os.Stat(path))
	}
	runMake(t, "uninstall", "DESTDIR="+stage, "PREFIX=/opt/xs")
	if left := Must(exec.Command("find", stage, "!", "-type", "d").Output()); len(left) > 0 {
		t.Errorf("make uninstall leaves:\n%s", left)
	}

	home := t.TempDir()
	runMake(t, "install", "HOME="+home, "PREFIX="+home+"/.local")
	if out := ompiInfo(t, "HOME="+home); !strings.Contains(out, "btl_xensock_ring_size") {
		t.Errorf("Open MPI does not find a user's installation:\n%s", out)
	}
}

func TestOnlyTheComponentIsExported(t *testing.T) {
	for file, symbols := range map[string]string{
		"mca_btl_xensock.so":  "mca_btl_xensock_component\nmca_btl_xensock_service",
		"mca_osc_xensock.so":  "mca_osc_xensock_component",
		"mca_coll_xensock.so": "mca_coll_xensock_component",
		"mca_hook_xensock.so": "mca_hook_xensock_component",
		"libxensock-go.so":    "xs_go_exports",
	} {
		out := Must(exec.Command("nm", "-D", "--defined-only", "--just-symbols", filepath.Join(componentDir(), file)).Output())
		if string(out) != symbols+"\n" {
			t.Errorf("%s exports:\n%s", file, out)
		}
	}
}

func TestRefusesTheOtherSeries(t *testing.T) {
	t.Parallel()
	// What is built for the copy of Open MPI 5 may need the copy's C library too.
	loader := Must(filepath.Glob(Must(filepath.EvalSymlinks(five.Bin)) + "/../usr/lib/*/ld-linux-*"))[0]
	libc := t.TempDir()
	for _, name := range []string{"libc.so.6", "libm.so.6"} {
		Check(t, os.Symlink(filepath.Join(filepath.Dir(loader), name), filepath.Join(libc, name)))
	}
	for _, c := range []struct {
		runs, builtFor openMPI
		loader         string
	}{{openMPI5, openMPI4, ""}, {openMPI4, openMPI5, loader + " --library-path " + libc}} {
		t.Run(c.builtFor.name+" in "+c.runs.name, func(t *testing.T) {
			mixed := locally(mpijob.Installation{Bin: c.runs.Bin, Components: c.builtFor.Components})
			j := mixed.start(t, "-n 2 --mca btl default", c.loader, c.runs.program("traffic"), "one 1").
				passes("not loaded: it was built for Open MPI "+c.builtFor.name, "and this is Open MPI "+c.runs.name, "make component")
			if strings.Contains(j.output(), "xensock: rank") {
				j.fatalf("the component ran all the same")
			}
			mixed.start(t, "-n 2 --mca btl default require_shm=1", c.loader, c.runs.program("traffic"), "one 1").
				fails(hang, "it was built for Open MPI "+c.builtFor.name, "ending the job, as require_shm is set")
		})
	}
}
