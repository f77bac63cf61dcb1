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

func TestInstallTakesPathsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	tree := Must(filepath.EvalSymlinks(root))
	for _, c := range []struct{ prefix, want, inUnit, alsoThere string }{
		{"/usr/", "/usr", "/usr/bin/xsctl", "/usr/share/zsh/vendor-completions/_xsctl"},
		{"/", "", "/bin/xsctl", "/lib/systemd/system/xensock-relay.service"},
		{"./here", tree + "/here", tree + "/here/bin/xsctl", tree + "/here/share/man/man1/xsctl.1"},
		{"~/.local/", "/home/ann/.local", "/home/ann/.local/bin/xsctl", "/home/ann/.openmpi/components/mca_btl_xensock.so"},
		{"/opt/R&D 100%", "/opt/R&D 100%", `"/opt/R&D 100%%/bin/xsctl"`, "/opt/R&D 100%/share/man/man1/xsvm.1"},
	} {
		stage := t.TempDir()
		// With -o, nothing is built, for which Go would need a real home.
		settings := []string{"-o", "all", "HOME=/home/ann/", "DESTDIR=" + Must(filepath.Rel(tree, stage)) + "/", "PREFIX=" + c.prefix}
		runMake(t, append(settings, "install")...)
		Check(t, Second(os.Stat(stage+c.want+"/bin/xsctl")), Second(os.Stat(stage+c.alsoThere)))
		unit := string(Must(os.ReadFile(stage + c.want + "/lib/systemd/system/xensock-watch.service")))
		if !strings.Contains(unit, "\nExecStart="+c.inUnit+" watch\n") {
			t.Errorf("PREFIX=%s: want %s in:\n%s", c.prefix, c.inUnit, unit)
		}
		runMake(t, append(settings, "uninstall")...)
		left := outputOf(t, exec.Command("find", stage, "!", "-type", "d"))
		if left != "" {
			t.Errorf("PREFIX=%s: make uninstall leaves:\n%s", c.prefix, left)
		}
	}
}

func TestInstallOfTheCommandsNeedsNoOpenMPI(t *testing.T) {
	t.Parallel()
	stage := t.TempDir()
	settings := []string{"DESTDIR=" + stage, "MPICC=/nonexistent/mpicc"}
	runMake(t, append(settings, "install-commands")...)
	outputOf(t, exec.Command(stage+"/usr/local/bin/xsctl", "--version"))
	runMake(t, append(settings, "uninstall")...)
	left := outputOf(t, exec.Command("find", stage, "!", "-type", "d"))
	if left != "" {
		t.Errorf("make uninstall leaves:\n%s", left)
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
