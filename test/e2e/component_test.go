//go:build mpi && long

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/test/internal/mpijob"
)

// A site is a user's home and build directory, for "make component".
type site struct {
	t   *testing.T
	dir string
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) write(name, content string) {
	Check(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755), os.WriteFile(s.path(name), []byte(content), 0o755))
}

func (s site) run(script string) string {
	s.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = s.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// install makes an installation that is m but for some settings, and returns the argument that picks it.
func (s site) install(name string, m openMPI, settings string) string {
	for _, tool := range []string{"mpicc", "ompi_info"} {
		s.write(filepath.Join(name, tool), fmt.Sprintf("#!/bin/sh\n%s exec %s \"$@\"\n", settings, Must(exec.LookPath(m.Tool(tool)))))
	}
	return "MPICC=" + s.path(name+"/mpicc")
}

func (s site) arguments(more []string) []string {
	// libxensock is the checkout's, as it stands.
	const library, goLibrary = "build/lib/libxensock.a", "build/lib/libxensock-go.so"
	return append([]string{"-s", "component", "HOME=" + s.dir, "BUILD=" + s.path("build"), "ENGINE=build", "-o", library, "-o", goLibrary, "CFLAGS=-O0"}, more...)
}

func (s site) makes(dir string, args ...string) string {
	s.t.Helper()
	out := runMake(s.t, s.arguments(args)...)
	if !strings.Contains(out, "installed "+s.path(dir)+"/mca_btl_xensock.so") {
		s.t.Fatalf("want it installed in %s:\n%s", dir, out)
	}
	return out
}

func (s site) refuses(args []string, texts ...string) {
	s.t.Helper()
	out, err := tryMake(s.arguments(args)...)
	if err == nil || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(out, text) }) {
		s.t.Fatalf("make %v: want a failure with %q, got %v:\n%s", args, texts, err, out)
	}
}

func (s site) carries(m openMPI, dir string) {
	locally(mpijob.Installation{Bin: m.Bin, Components: s.path(dir)}).
		start(s.t, "-n 2", m.program("traffic"), "all 100000").passes().routes(0, viaLocal)
}

// Not even root can make a directory below a file.
const closed = "OPAL_PKGLIBDIR=/etc/openmpi/openmpi-mca-params.conf/components"

func TestMakeComponentForTwoInstallations(t *testing.T) {
	t.Parallel()
	s := site{t, t.TempDir()}
	const users = ".openmpi/components"
	s.makes("own", s.install("writable", openMPI4, "OPAL_PKGLIBDIR="+s.path("own")))
	s.carries(openMPI4, "own")

	// All share the build directory, where nothing may be stale.
	s.makes(users, s.install("four", openMPI4, closed))
	second := s.install("five", openMPI5, closed)
	s.refuses([]string{second}, "serves the Open MPI in /usr/lib", "COMPONENTDIR=")
	if out := s.makes("apart", second, "COMPONENTDIR="+s.path("apart")); !strings.Contains(out, "component_path="+s.path("apart")) {
		t.Errorf("no word on how to use it:\n%s", out)
	}
	s.carries(openMPI4, users)
	s.carries(openMPI5, "apart")
}

func TestMakeComponentFromSource(t *testing.T) {
	t.Parallel()
	s := site{t, t.TempDir()}
	// Debian's internal headers become a source tree, whose configure puts back
	// the one that the real script takes minutes to write.
	include := strings.Fields(s.run("mpicc --showme:incdirs"))[0]
	release := strings.Split(s.run(`ompi_info --parsable | sed -n 's/^ompi:version:full://p'`), ".")
	version := strings.Join(release, ".")
	s.run("mkdir include; cp " + include + "/*.h include; cp -rL " + include + "/openmpi source; mv source/opal_config.h .")
	s.write("source/configure", fmt.Sprintf(`#!/bin/sh -e
echo "$*" >> %s
mkdir -p opal/include
cp %s opal/include
echo 'abs_top_srcdir = %s' > Makefile
`, s.path("runs"), s.path("opal_config.h"), s.path("source")))
	bare, source := s.install("bare", openMPI4, closed+" OPAL_INCLUDEDIR="+s.path("include")), "OMPI_SRC="+s.path("source")

	s.refuses([]string{bare}, "without its internal headers", "/v4.1/openmpi-"+version+".tar.bz2", "OMPI_SRC=openmpi-"+version)
	s.refuses([]string{bare, "OMPI_SRC=" + s.dir}, "not an unpacked source tree")
	s.refuses([]string{"MPICC=gcc"}, "not Open MPI's")
	s.write("source/VERSION", "major=4\nminor=1\nrelease=99\n")
	s.refuses([]string{bare, source}, "is Open MPI 4.1.99", "belongs to "+version)
	s.write("source/VERSION", "major=4\nminor=1\nrelease="+release[2]+"\n")

	const list = "find source -printf '%p %T@\n'"
	before := s.run(list)
	s.makes(".openmpi/components", bare, source)
	s.makes(".openmpi/components", bare, source)
	s.carries(openMPI4, ".openmpi/components")
	if runs := s.run("cat runs"); strings.Count(runs, "--with-package-string=Debian OpenMPI") != 1 || s.run(list) != before {
		t.Errorf("want one configure with the installation's options, and the tree untouched:\n%s", runs)
	}

	// A tree that is configured is taken as it is, and one with other options is found out.
	s.run("mkdir other; cd other; ../source/configure; sed -i 's/define OPAL_CUDA_SUPPORT 0/define OPAL_CUDA_SUPPORT 1/' opal/include/opal_config.h")
	s.refuses([]string{bare, "OMPI_SRC=" + s.path("other")}, "configured differently", "not installed")
}
