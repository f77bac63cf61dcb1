// Package mpijob builds the programs and mpirun command lines that the tests and
// the benchmark share.
package mpijob

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// An Installation is one Open MPI, and the component that was built for it.
type Installation struct {
	Bin        string // has its programs; if empty, they are on the PATH
	Components string
}

// Five is the copy of Open MPI 5 that "make openmpi5" sets up.
func Five(build string) Installation {
	build = filepath.Join(build, "openmpi5")
	return Installation{filepath.Join(build, "bin"), ComponentDir(build)}
}

// Tool is how to call one of the installation's programs.
func (in Installation) Tool(name string) string { return filepath.Join(in.Bin, name) }

// ComponentPath is the setting with which Open MPI finds the component. Without
// "opal_", Open MPI 5 passes it on to PMIx, which complains.
func (in Installation) ComponentPath() string {
	return "OMPI_MCA_opal_mca_base_component_path=" + in.Components + ":SYSTEM_DEFAULT"
}

// Compile builds a C program with the system's mpicc.
func Compile(source, program string) error { return Installation{}.Compile(source, program) }

// Compile builds a C program with mpicc.
func (in Installation) Compile(source, program string) error {
	return in.CompileAll([]string{source}, program)
}

// CompileAll builds a C program from several files with mpicc.
func (in Installation) CompileAll(sources []string, program string) error {
	args := append([]string{"-O2", "-pthread", "-o", program}, sources...)
	if out, err := exec.Command(in.Tool("mpicc"), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("mpicc %s: %w (run scripts/install-deps)\n%s", strings.Join(sources, " "), err, out)
	}
	return nil
}

// BuildGo builds the command in a directory of this module, without cgo.
func BuildGo(dir, program string) error {
	cmd := exec.Command("go", "build", "-trimpath", "-o", program, "github.com/xensock/xensock/"+dir)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", dir, err, out)
	}
	return nil
}

// Local returns mpirun for ranks on this machine. All traffic stays on loopback.
// When ctx ends, mpirun is asked to end the job.
func (in Installation) Local(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, in.Tool("mpirun"), args...)
	cmd.Env = append(os.Environ(),
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", in.ComponentPath(),
		"OMPI_MCA_oob_tcp_if_include=lo", "PRTE_MCA_prte_if_include=lo",
		"OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_btl_xensock_if_include=lo",
		// Looking for adapters takes most of a short job's time.
		"OMPI_MCA_mtl=^ofi,psm,psm2")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// ComponentDir is where make puts the component.
func ComponentDir(build string) string { return filepath.Join(build, "lib", "openmpi") }
