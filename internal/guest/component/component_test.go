//go:build mpi

package component

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestMpirunIsFoundInACommand(t *testing.T) {
	system := Must(exec.LookPath("mpirun"))
	other := filepath.Join(t.TempDir(), "my mpi", "mpiexec")
	Check(t, os.Mkdir(filepath.Dir(other), 0o755), os.WriteFile(other, nil, 0o755))
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"mpirun", "-n", "2", "app"}, system},
		{[]string{"env", "A=b", system, "app"}, system},
		{[]string{"sh", "-c", "cd /tmp;mpirun app"}, system},
		{[]string{"sh", "-c", `"` + system + `" app`}, system},
		{[]string{other, "app"}, other},
		{[]string{"cat", "mpirun.log"}, ""},
		{[]string{"/missing/mpirun", "app"}, ""},
	} {
		if got := mpirunOf(c.args); got != c.want {
			t.Errorf("%q: got %q, want %q", c.args, got, c.want)
		}
	}
}

func TestAnOpenMPIWithNoComponentGetsOneLine(t *testing.T) {
	build := Must(filepath.Abs("../../../build"))
	five := filepath.Join(build, "openmpi5/bin/mpirun")
	for _, mpirun := range []string{"mpirun", five} {
		if advice := Missing(t.Context(), filepath.Join(build, "bin"), []string{mpirun}); advice != "" {
			t.Errorf("%s has a component, but: %s", mpirun, advice)
		}
	}

	// Both of these have only what a plain "make" builds.
	for marker, target := range map[string]string{"btl/ompi": "library", "share": "component"} {
		top := t.TempDir()
		plain := filepath.Join(top, "build")
		Check(t, os.MkdirAll(filepath.Join(top, marker), 0o755), os.Mkdir(plain, 0o755), os.Symlink(filepath.Join(build, "lib"), filepath.Join(plain, "lib")))
		advice := Missing(t.Context(), filepath.Join(plain, "bin"), []string{five})
		want := "make " + target + ` BUILD=build/openmpi-5[.\d]+ MPICC=` + regexp.QuoteMeta(filepath.Dir(five)) + "/mpicc$"
		if !regexp.MustCompile(want).MatchString(advice) || strings.Contains(advice, "\n") {
			t.Errorf("got %q, want %s", advice, want)
		}
	}
}
