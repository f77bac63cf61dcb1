//go:build mpi && guests

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/vmtest"
)

// goBuild runs a go command that writes a program, and returns that.
func goBuild(t *testing.T, program, module string, args ...string) string {
	cmd := exec.Command("go", append(args, "-o", program, ".")...)
	if cmd.Dir = filepath.Join(root, module); args[len(args)-1] != "-race" {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// background runs a command until the test ends. The result returns its next line.
func background(t *testing.T, g *vmtest.Guest, args ...string) (nextLine func() string) {
	input, endInput := io.Pipe()
	output, toOutput := io.Pipe()
	t.Cleanup(func() { endInput.Close(); output.Close() })
	go func() {
		toOutput.CloseWithError(g.Run(t.Context(), vmtest.Cmd{Args: args, Stdin: input, Stdout: toOutput, Stderr: os.Stderr}))
	}()
	lines := bufio.NewReader(output)
	return func() string {
		t.Helper()
		defer time.AfterFunc(2*hang, func() { output.Close() }).Stop()
		line, err := lines.ReadString('\n')
		if err != nil {
			t.Fatalf("%s: %s %v", filepath.Base(args[0]), line, err)
		}
		return strings.TrimSpace(line)
	}
}

// TestSockets runs the root package's own tests in vm1, with their peers in vm2.
func TestSockets(t *testing.T) {
	for _, kind := range []grant.Kind{grant.Region, grant.Xen} {
		for _, network := range []string{"tcp", "vm"} {
			t.Run(fmt.Sprint(kind, " ", network), func(t *testing.T) { sockets(t, kind, network) })
		}
	}
}

func sockets(t *testing.T, kind grant.Kind, network string) {
	cfg := vmtest.Config{NoNetwork: network == "vm", RegionSize: 128 << 20}
	if kind == grant.Xen {
		cfg.Hypervisor, cfg.RegionSize = vmtest.Xen, 0
	}
	c := boot(t, cfg)
	vm1, vm2 := c.Guests[0], c.Guests[1]
	// These set up peers of their own on one machine, or need the Go command.
	skip, address := "Example|Module|RequireShared|Dial|BadSettings|PagesRunOut|StalledCallers", netip.AddrPortFrom(vm2.IPv4, 0).String()
	if cfg.NoNetwork {
		skip, address = skip+"|Strangers", ":0"
		if devices := shell(t, vm1, "ls /sys/class/net") + shell(t, vm2, "ls /sys/class/net"); devices != "lo\nlo\n" {
			t.Fatalf("the guests have:\n%s", devices)
		}
	}
	tests := goBuild(t, filepath.Join(c.dir, "tests"), ".", "test", "-c")
	world := []string{"-network", network, "-backend", fmt.Sprint(uint8(kind))}
	world = append(world, "-peer", background(t, vm2, append([]string{tests, "-serve", address}, world...)...)())
	passes := func(t *testing.T, least int, args ...string) {
		var out strings.Builder
		both := io.MultiWriter(&out, t.Output())
		args = append(append(args, "-test.v", "-test.timeout=15m", "-test.parallel=1"), world...)
		err := vm1.Run(t.Context(), vmtest.Cmd{Args: args, Stdout: both, Stderr: both})
		if passed := strings.Count(out.String(), "\n--- PASS: "); err != nil || passed < least {
			t.Fatalf("%d tests passed: %v", passed, err)
		}
	}

	t.Run("the socket's tests", func(t *testing.T) { passes(t, 19, tests, "-test.skip", skip) })
	if kind == grant.Xen { // the other back ends have it without guests
		t.Run("nettest with the race detector", func(t *testing.T) {
			passes(t, 1, goBuild(t, filepath.Join(c.dir, "racetests"), ".", "test", "-c", "-race"), "-test.run", "Nettest$")
		})
	}
	t.Run("gRPC", func(t *testing.T) {
		example := goBuild(t, filepath.Join(c.dir, "grpc"), "examples/grpc", "build")
		server := background(t, vm2, example, "-network", network, "-listen", address)()
		if out := shell(t, vm1, fmt.Sprint(example, " -network ", network, " -dial ", server)); !strings.HasPrefix(out, "SERVING path=shm") || !strings.Contains(out, kind.String()+" back end") {
			t.Error(out)
		}
	})
	if kind == grant.Xen && cfg.NoNetwork {
		t.Run("doctor", c.xenDoctor)
	}
	t.Run("a destroyed guest", func(t *testing.T) {
		next := background(t, vm1, append([]string{tests, "-outlive"}, world...)...)
		if line := next(); line != "<nil>" {
			t.Fatal(line)
		}
		if kind == grant.Xen && cfg.NoNetwork {
			awaitXenConnection(t, vm1)
		}
		vm2.Kill()
		if line, want := next(), fmt.Sprintf("reset=%v timeout=%v", kind == grant.Xen, kind != grant.Xen); !strings.HasPrefix(line, want) {
			t.Errorf("%s; want %s", line, want)
		}
	})
}
