//go:build guests && long

package vmtest_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/sys/tsc"
	"github.com/xensock/xensock/vmtest"
)

const binDir = "../build/bin"

// pokeSource prints the string at the start of a device's memory, and then
// replaces it. A BAR can only be mapped, so the shell cannot do this.
const pokeSource = `
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
int main(int argc, char **argv) {
	char *p = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
	if (p == MAP_FAILED) { perror(argv[1]); return 1; }
	printf("%s", p);
	if (argc > 2) strcpy(p, argv[2]);
	return 0;
}`

// sh runs a script that must succeed, and returns its output.
func sh(t *testing.T, g *vmtest.Guest, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	out, err := g.Output(ctx, append([]string{"sh", "-ec", script, "sh"}, args...)...)
	if err != nil {
		t.Fatalf("%s\n%v\n%s\nconsole:\n%s", script, err, out, g.Console())
	}
	return strings.TrimSpace(out)
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// startCat returns once a cat is running in g. Its result comes on the channel.
func startCat(t *testing.T, g *vmtest.Guest) (stdin io.Closer, result <-chan error) {
	t.Helper()
	inR, inW := io.Pipe()
	outR, outW := io.Pipe()
	t.Cleanup(func() { inW.Close() })
	done := make(chan error, 1)
	go func() {
		defer outW.Close()
		done <- g.Run(t.Context(), vmtest.Cmd{Args: []string{"sh", "-c", "echo; exec cat"}, Stdin: inR, Stdout: outW})
	}()
	if _, err := outR.Read(make([]byte, 1)); err != nil {
		t.Fatal(<-done)
	}
	return inW, done
}

func TestCluster(t *testing.T) { testCluster(t, vmtest.Auto) }

// One cluster serves all the subtests, because a boot takes seconds.
func testCluster(t *testing.T, accel vmtest.Accel) {
	// The comma and the space have to survive QEMU's options and the mounts.
	dir, outside := filepath.Join(t.TempDir(), "work, dir"), t.TempDir()
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	extra, tool, poke := filepath.Join(outside, "extra"), filepath.Join(outside, "tool"), filepath.Join(dir, "poke")
	writeFile(t, extra, "foreign"+strings.Repeat("\x00", 1<<20-len("foreign")))
	writeFile(t, tool, "#!/bin/sh\necho tool ran\n")
	compile(t, pokeSource, poke)

	descriptors := countDescriptors(t)
	c, err := vmtest.Boot(t.Context(), vmtest.Config{
		Accel: accel, Guests: 3, Hosts: 2, Memory: 384 << 20, RegionSize: 16 << 20, ExtraDevices: []string{extra}, Dir: dir, BinDir: binDir,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	vm1, vm2, vm3 := c.Guests[0], c.Guests[1], c.Guests[2]
	devices := strings.Fields(sh(t, vm1, `dirname $(grep -l 0x1110 /sys/bus/pci/devices/*/device)`))
	if len(devices) != 2 {
		t.Fatalf("ivshmem devices: got %q, want two", devices)
	}
	extraBAR, regionBAR := devices[0]+"/resource2", devices[1]+"/resource2"

	t.Run("identity", func(t *testing.T) {
		for i, g := range c.Guests {
			got := sh(t, g, `echo $(hostname) $(id -u) $(cat /sys/class/dmi/id/product_uuid) $XSVM_ACCEL`)
			expect(t, "identity", got, fmt.Sprintf("vm%d 0 %s %v", i+1, g.UUID, c.Accel()))
		}
		expect(t, "hosts", fmt.Sprint(vm1.Host, vm2.Host, vm3.Host), "0 0 1")
	})

	t.Run("the rate of the clock", func(t *testing.T) {
		detected := sh(t, vm1, `dmesg | sed -n 's/.*tsc: Detected \([0-9.]*\) MHz.*/\1/p' | tail -n 1 | tr -d .`)
		got, err := strconv.ParseFloat(detected, 64)
		if err != nil {
			t.Fatal(err)
		}
		// An emulated kernel must take the rate that it is given: what it measures is usually close, but not always.
		want, tolerance := float64(tsc.KHz()), 0.01
		if c.Accel() == vmtest.TCG {
			tolerance = 0
		}
		if math.Abs(got-want) > tolerance*want {
			t.Errorf("the guest's time-stamp counter is taken to run at %.0f kHz, and the host's runs at %.0f", got, want)
		}
	})

	t.Run("streams and status", func(t *testing.T) {
		data := make([]byte, 2<<20)
		rand.Read(data)
		var stdout, stderr bytes.Buffer
		err := vm2.Run(t.Context(), vmtest.Cmd{
			Args: []string{"sh", "-c", "cat; echo $X >&2; exit 7"}, Env: []string{"X=oops"},
			Stdin: bytes.NewReader(data), Stdout: &stdout, Stderr: &stderr,
		})
		if exit, ok := errors.AsType[*vmtest.ExitError](err); !ok || exit.Status != 7 {
			t.Errorf("got %v, want status 7", err)
		}
		if !bytes.Equal(stdout.Bytes(), data) {
			t.Errorf("the %d bytes that came back differ from the %d sent", stdout.Len(), len(data))
		}
		expect(t, "stderr", stderr.String(), "oops\n")
	})

	t.Run("working directory", func(t *testing.T) {
		sh(t, vm1, `echo one > file`)
		expect(t, "in vm2", sh(t, vm2, `cat file; echo two >> file`), "one")
		expect(t, "on the host", readFile(t, filepath.Join(dir, "file")), "one\ntwo\n")
		writeFile(t, filepath.Join(dir, "file"), "rewritten by the host")
		expect(t, "in vm1", sh(t, vm1, `cat file`), "rewritten by the host")
	})

	t.Run("other files", func(t *testing.T) {
		expect(t, "the host's program", sh(t, vm1, `"$1"`, tool), "tool ran")
		for _, private := range []string{"/tmp", "/run", "/dev/shm"} {
			path := filepath.Join(private, rand.Text())
			sh(t, vm1, `echo > $1`, path)
			sh(t, vm2, `test ! -e $1`, path)
			if _, err := os.Stat(path); err == nil {
				t.Errorf("%s reached the host", path)
			}
		}
		if out := sh(t, vm1, `! touch /usr/$1`, rand.Text()); !strings.Contains(out, "Read-only") {
			t.Errorf("writing to /usr: %s", out)
		}
	})

	t.Run("shared memory", func(t *testing.T) {
		expect(t, "a new region", sh(t, vm1, `./poke $1 near`, regionBAR), "")
		expect(t, "the same host", sh(t, vm2, `./poke $1`, regionBAR), "near")
		expect(t, "another host", sh(t, vm3, `./poke $1 far`, regionBAR), "")
		for host, want := range []string{"near", "far"} {
			region := readFile(t, c.RegionPath(host))
			if len(region) != 16<<20 || strings.TrimRight(region, "\x00") != want {
				t.Errorf("host %d's region has %d bytes and begins %q", host, len(region), region[:8])
			}
		}
		expect(t, "the extra device", sh(t, vm3, `./poke $1`, extraBAR), "foreign")
	})

	t.Run("network", func(t *testing.T) {
		for i, g := range c.Guests {
			next := c.Guests[(i+1)%len(c.Guests)]
			expect(t, "rsh", sh(t, g, `busybox ping -c1 $2 >/dev/null; xsvm-rsh $1 hostname`, next.Name, next.IPv6.String()), next.Name)
		}
		expect(t, "rsh as another user", sh(t, vm1, `setpriv --reuid 1234 --regid 1234 --groups 77 xsvm-rsh vm2 'id -u; id -G'`), "1234\n1234 77")
		if out := sh(t, vm1, `! xsvm-rsh vm4 true`); !strings.Contains(out, "no guest called vm4") {
			t.Errorf("rsh to a guest that does not exist: %s", out)
		}
	})

	t.Run("modules", func(t *testing.T) {
		out := sh(t, vm3, `modprobe dummy; ip link add docker0 type bridge; cat /proc/modules; ip link delete docker0`)
		if !strings.Contains(out, "dummy ") || !strings.Contains(out, "bridge ") {
			t.Errorf("loaded modules:\n%s", out)
		}
	})

	t.Run("mpirun", func(t *testing.T) {
		expect(t, "ranks", sh(t, vm1, `mpirun --host vm1,vm2,vm3 hostname | sort`), "vm1\nvm2\nvm3")
		out := sh(t, vm1, `mpirun --host vm1,vm3 --mca btl tcp,self NPopenmpi -i -n 2 -u 65536 -o np.out`)
		if !strings.Contains(out, "Integrity check passed") || strings.Contains(out, "failed") {
			t.Errorf("NetPIPE:\n%s", out)
		}
	})

	t.Run("pause", func(t *testing.T) {
		stdin, result := startCat(t, vm2)
		if err := vm2.Pause(); err != nil {
			t.Fatal(err)
		}
		stdin.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := vm2.Output(ctx, "true"); !errors.Is(err, context.DeadlineExceeded) || len(result) > 0 {
			t.Errorf("a paused guest made progress: %v", err)
		}
		if err := vm2.Resume(); err != nil {
			t.Fatal(err)
		}
		if err := <-result; err != nil {
			t.Errorf("after the pause: %v", err)
		}
	})

	t.Run("kill and restart", func(t *testing.T) {
		if err := vm2.Restart(t.Context()); err == nil {
			t.Error("restarted a running guest")
		}
		bootID := sh(t, vm2, `./poke $1 kept >/dev/null; cat /proc/sys/kernel/random/boot_id`, regionBAR)
		_, result := startCat(t, vm2)
		vm2.Kill()
		_, late := vm2.Output(t.Context(), "true")
		for _, err := range []error{<-result, late, vm2.Pause()} {
			if !errors.Is(err, vmtest.ErrGuestDown) {
				t.Errorf("got %v, want ErrGuestDown", err)
			}
		}
		expect(t, "the survivors", sh(t, vm1, `xsvm-rsh vm3 hostname`), "vm3")

		if err := vm2.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		expect(t, "UUID", sh(t, vm1, `xsvm-rsh vm2 cat /sys/class/dmi/id/product_uuid`), vm2.UUID)
		expect(t, "region", sh(t, vm2, `./poke $1`, regionBAR), "kept")
		if sh(t, vm2, `cat /proc/sys/kernel/random/boot_id`) == bootID {
			t.Error("the boot ID has not changed")
		}
	})

	t.Run("crash", func(t *testing.T) {
		_, err := vm3.Output(t.Context(), "sh", "-c", "echo c > /proc/sysrq-trigger")
		if !errors.Is(err, vmtest.ErrGuestDown) || !strings.Contains(vm3.Console(), "Kernel panic") {
			t.Errorf("got %v, and this console:\n%s", err, vm3.Console())
		}
	})

	c.Close()
	if err := vm1.Restart(t.Context()); !errors.Is(err, vmtest.ErrGuestDown) {
		t.Errorf("Restart after Close: got %v, want ErrGuestDown", err)
	}
	if n := countDescriptors(t); n > descriptors {
		t.Errorf("%d descriptors are open after Close, and %d were before Boot", n, descriptors)
	}
}

func compile(t *testing.T, source, program string) {
	t.Helper()
	gcc := exec.CommandContext(t.Context(), "gcc", "-xc", "-o", program, "-")
	gcc.Stdin = strings.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
}

func countDescriptors(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func TestFailedBootShowsConsole(t *testing.T) {
	bin := t.TempDir()
	writeFile(t, filepath.Join(bin, "xsvm"), "#!/bin/sh\necho this agent is broken\n")
	_, err := vmtest.Boot(t.Context(), vmtest.Config{Guests: 1, BinDir: bin, Accel: vmtest.TCG})
	if _, ok := errors.AsType[*vmtest.BootError](err); !ok || !strings.Contains(err.Error(), "this agent is broken") {
		t.Errorf("got %v, want a BootError with the agent's message", err)
	}
}

func TestBootTimeout(t *testing.T) {
	_, err := vmtest.Boot(t.Context(), vmtest.Config{BinDir: binDir, Accel: vmtest.TCG, BootTimeout: 50 * time.Millisecond})
	if err == nil || !strings.Contains(err.Error(), "no answer after 50ms") {
		t.Errorf("got %v, want a timeout", err)
	}
}
