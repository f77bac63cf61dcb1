//go:build mpi

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/test/internal/mpijob"
)

// An openMPI is one of the versions under test. Its launcher runs ranks on this machine.
type openMPI struct {
	mpijob.Installation
	launcher
	name            string
	major           int
	sharedMemoryBTL string
	python          string // an interpreter with this version's mpi4py
}

var (
	root  = Must(filepath.Abs("../.."))
	build = filepath.Join(root, "build")

	system, five = mpijob.Installation{Components: componentDir()}, mpijob.Five(build)

	openMPI4 = openMPI{system, locally(system), "4.1", 4, "vader", "/usr/bin/python3"}
	openMPI5 = openMPI{five, locally(five), "5", 5, "sm", five.Tool("python3")}

	here = openMPI4.launcher
)

// Set by TestMain: where compiled programs go, and testdata/traffic.c for here.
var programDir, traffic string

func TestMain(m *testing.M) {
	programDir = Must(os.MkdirTemp("", "xensock-e2e"))
	_, missing4 := os.Stat(openMPI4.component())
	_, missing5 := os.Stat(openMPI5.component())
	status := 1
	if err := errors.Join(missing4, missing5, os.Chmod(programDir, 0o755)); err != nil {
		fmt.Printf("%v\nrun \"make all openmpi5\" first, or \"make test\"\n", err)
	} else {
		traffic = openMPI4.program("traffic")
		status = m.Run()
	}
	os.RemoveAll(programDir)
	os.Exit(status)
}

func componentDir() string { return mpijob.ComponentDir(build) }

func (m openMPI) component() string { return filepath.Join(m.Components, "mca_btl_xensock.so") }

func onBothVersions(t *testing.T, test func(t *testing.T, m openMPI)) {
	for _, m := range []openMPI{openMPI4, openMPI5} {
		t.Run(m.name, func(t *testing.T) { test(t, m) })
	}
}

var compiling sync.Mutex

// program returns the C files in testdata/name, or else testdata/name.c, compiled.
func (m openMPI) program(name string) string {
	compiling.Lock()
	defer compiling.Unlock()
	path := filepath.Join(programDir, name+"-"+m.name, name)
	if _, err := os.Stat(path); err != nil {
		sources := Must(filepath.Glob("testdata/" + name + "/*.c"))
		if len(sources) == 0 {
			sources = []string{"testdata/" + name + ".c"}
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), m.CompileAll(sources, path)); err != nil {
			panic(err)
		}
	}
	return path
}

// locally runs mpirun on this machine, with further variables.
func locally(in mpijob.Installation, env ...string) launcher {
	return func(ctx context.Context, output io.Writer, args []string) error {
		cmd := in.Local(ctx, append([]string{"--oversubscribe"}, args...)...)
		cmd.Stdout, cmd.Stderr = output, output
		// An mpirun that ends removes the directory in which another is about to make its own.
		cmd.Env = append(cmd.Env, "TMPDIR="+Must(os.MkdirTemp(programDir, "job")))
		cmd.Env = append(cmd.Env, env...)
		return cmd.Run()
	}
}

// goProgram returns the program that a go command writes for a directory of the
// tree. It is built once, and as make would build it, so that little is compiled again.
func goProgram(t *testing.T, name, dir string, args ...string) string {
	t.Helper()
	compiling.Lock()
	defer compiling.Unlock()
	path := filepath.Join(programDir, name)
	if _, err := os.Stat(path); err != nil {
		cmd := exec.Command("go", append(args, "-trimpath", "-ldflags=-s", "-o", path, ".")...)
		cmd.Dir = filepath.Join(root, dir)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		outputOf(t, cmd)
	}
	return path
}

func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

// compiler is this version's mpicc, run in the root of the tree.
func (m openMPI) compiler(args ...string) *exec.Cmd {
	cmd := exec.Command(m.Tool("mpicc"), args...)
	cmd.Dir = root
	return cmd
}
