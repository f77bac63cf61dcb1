package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

// scratchVariable names the directory with the peer program and the regions.
const scratchVariable = "XENSOCK_FAULTS_SCRATCH"

var (
	scratch  = os.Getenv(scratchVariable)
	inMemory = filepath.Join(scratch, "tmpfs")
)

// TestMain runs the tests again in namespaces of their own. There an ordinary user may
// filter sockets, and no stranger can come to own the port of a process that was killed.
func TestMain(m *testing.M) {
	var err error
	if scratch == "" {
		err = runInNamespace()
	} else if err = furnish(); err == nil {
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func furnish() error {
	return errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		os.Mkdir(inMemory, 0o700), syscall.Mount("tmpfs", inMemory, "tmpfs", 0, ""))
}

func runInNamespace() error {
	dir, err := os.MkdirTemp("", "xensock-faults")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Without the race detector, as there are thousands of these processes.
	build := exec.Command("go", "build", "-trimpath", "-tags", "faults", "-o", filepath.Join(dir, "peer"), "./peer")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	runtime.LockOSThread() // for Pdeathsig
	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Env, tests.Stdout, tests.Stderr = append(os.Environ(), scratchVariable+"="+dir), os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err = tests.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return fmt.Errorf("these tests need user namespaces (see sysctl user.max_user_namespaces): %w", err)
	}
	return err
}
