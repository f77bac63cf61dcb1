// Package mpijob builds the programs and mpirun command lines that the tests and
// the benchmark share.
package mpijob

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Compile builds a C program with mpicc.
func Compile(source, program string) error {
	if out, err := exec.Command("mpicc", "-O2", "-pthread", "-o", program, source).CombinedOutput(); err != nil {
		return fmt.Errorf("mpicc %s: %w (run scripts/install-deps)\n%s", source, err, out)
	}
	return nil
}

// BuildGo builds the command in a directory of this module, without cgo.
func BuildGo(dir, program string) error {
	cmd := exec.Command("go", "build", "-o", program, "github.com/xensock/xensock/"+dir)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", dir, err, out)
	}
	return nil
}

// Local returns mpirun for ranks on this machine, with the component in
// componentDir. All traffic stays on loopback. When ctx ends, mpirun is asked
// to end the job.
func Local(ctx context.Context, componentDir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "mpirun", args...)
	cmd.Env = append(os.Environ(),
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_mca_base_component_path="+componentDir+":SYSTEM_DEFAULT",
		"OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_btl_xensock_if_include=lo",
		// Looking for adapters takes most of a short job's time.
		"OMPI_MCA_mtl=^ofi,psm,psm2")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// ComponentDir is where make puts the component.
func ComponentDir(build string) string { return filepath.Join(build, "lib", "openmpi") }
