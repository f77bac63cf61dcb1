//go:build guests && long

package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

const binDir = "../../build/bin"

// xsvm prepares a run of the built command, in a directory of its own.
func xsvm(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(binDir, "xsvm"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = t.TempDir()
	return cmd
}

func TestRunPassesEverythingThrough(t *testing.T) {
	t.Parallel()
	cmd := xsvm(t, "run", "--cpus", "2", "--", "sh", "-c", `
		cat
		mpirun --host vm1,vm2 --mca btl tcp,self NPopenmpi -n 2 -u 1 -o np.out >/dev/null 2>&1
		echo $(nproc) $OMPI_MCA_example $(command -v xsvm)
		echo complaint >&2
		exit 42`)
	cmd.Env = append(cmd.Environ(), "OMPI_MCA_example=kept")
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("input\n"), &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != 42 {
		t.Fatalf("got %v, want status 42\n%s", err, &stderr)
	}
	self, err := filepath.EvalSymlinks(cmd.Path)
	if want := "input\n2 kept " + self + "\n"; err != nil || stdout.String() != want {
		t.Errorf("output: got %q, want %q (%v)", &stdout, want, err)
	}
	if got := stderr.String(); !strings.Contains(got, "xsvm: booting vm1, vm2 with ") || !strings.HasSuffix(got, "\ncomplaint\n") {
		t.Errorf("standard error: %q", got)
	}
	if result, err := os.ReadFile(filepath.Join(cmd.Dir, "np.out")); len(result) == 0 {
		t.Errorf("NetPIPE's results did not reach the host: %v", err)
	}
}

func TestNestedKVMIsARunLikeAnyOther(t *testing.T) {
	t.Parallel()
	cmd := xsvm(t, "run", "--accel", "nested-kvm", "--guests", "1", "--memory", "256M", "--", "sh", "-c",
		"echo running >&2; cat; echo $XSVM_ACCEL; dmesg | grep -o 'Hypervisor detected.*'; exit 42")
	cmd.Env = append(cmd.Environ(), "TMPDIR="+cmd.Dir, "XDG_RUNTIME_DIR="+cmd.Dir)
	var stdout strings.Builder
	cmd.Stdout = &stdout
	stdin, stderr := Must(cmd.StdinPipe()), Must(cmd.StderrPipe())
	Check(t, cmd.Start())
	awaitLine(t, stderr, "running")
	hosts := qemuChildren(cmd.Process.Pid)
	Check(t, Second(io.WriteString(stdin, "input\n")), stdin.Close())
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 42 || stdout.String() != "input\nnested-kvm\nHypervisor detected: KVM\n" {
		t.Errorf("got %v and %q", err, &stdout)
	}
	if len(hosts) != 1 || Second(os.Stat(hosts[0])) == nil || len(Must(os.ReadDir(cmd.Dir))) > 0 {
		t.Errorf("want one host, and nothing left of it: %q", hosts)
	}
}

func TestNoNetwork(t *testing.T) {
	t.Parallel()
	out, err := xsvm(t, "run", "--quiet", "--guests", "1", "--no-network", "--", "sh", "-c", "ls /sys/class/net; ! xsvm-rsh vm1 true 2>&1").CombinedOutput()
	if links, complaint, _ := strings.Cut(string(out), "\n"); err != nil || links != "lo" || !strings.Contains(complaint, "leave out --no-network") {
		t.Errorf("got %v and %q, want only lo, and a refusal from xsvm-rsh", err, out)
	}
}

func TestUnprivilegedUser(t *testing.T) {
	t.Parallel()
	cmd := xsvm(t, "run", "--quiet", "--", "sh", "-c", "xsvm-rsh vm2 'id -u > made; modprobe dummy'")
	uid := uint32(os.Getuid())
	if uid == 0 {
		uid = 65534
		dropPrivileges(t, cmd, uid)
	}
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("got %v and %q, want success in silence", err, out)
	}
	made := filepath.Join(cmd.Dir, "made")
	if content, err := os.ReadFile(made); string(content) != "0\n" {
		t.Fatalf("the command's user: got %q, %v; want root", content, err)
	}
	if info, err := os.Stat(made); err != nil || info.Sys().(*syscall.Stat_t).Uid != uid {
		t.Errorf("the guest's file does not belong to user %d (%v)", uid, err)
	}
}

// dropPrivileges gives cmd to another user, with copies of xsvm and the cache,
// since root's own are likely to be out of that user's reach.
func dropPrivileges(t *testing.T, cmd *exec.Cmd, uid uint32) {
	t.Helper()
	// A boot that is cut short fills the cache.
	_, _ = vmtest.Boot(t.Context(), vmtest.Config{BinDir: binDir, Accel: vmtest.TCG, BootTimeout: time.Nanosecond})
	userCache, _ := os.UserCacheDir() // XSVM_CACHE makes it needless
	cacheDir := cmp.Or(os.Getenv("XSVM_CACHE"), filepath.Join(userCache, "xsvm"))
	home := cmd.Dir
	setUp := exec.CommandContext(t.Context(), "sh", "-ec", `
		chmod 755 ..
		cp "$1" xsvm
		mkdir cache
		chown "$3" . cache
		if [ -d "$2/kernel" ]; then cp -al "$2/kernel" cache 2>/dev/null || cp -a "$2/kernel" cache; fi`,
		"sh", cmd.Path, cacheDir, fmt.Sprint(uid))
	setUp.Dir = home
	if out, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	cmd.Path = filepath.Join(home, "xsvm")
	cmd.Env = append(cmd.Environ(), "HOME="+home, "XSVM_CACHE="+filepath.Join(home, "cache"), "PATH=/usr/bin:/bin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
}

func TestSignalLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		signal syscall.Signal
		after  string // the line to wait for
		status int
	}{
		{"Ctrl-C during the command", syscall.SIGINT, "running", 130},
		{"SIGTERM during the boot", syscall.SIGTERM, "xsvm: booting", 143},
		{"SIGKILL during the boot", syscall.SIGKILL, "xsvm: booting", -1},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := xsvm(t, "run", "--", "sh", "-c", "echo running >&2; sleep 600")
			cmd.Env = append(cmd.Environ(), "TMPDIR="+cmd.Dir, "XDG_RUNTIME_DIR="+cmd.Dir)
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stderr, err := cmd.StderrPipe()
			if err != nil {
				t.Fatal(err)
			}
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			awaitLine(t, stderr, c.after)
			var guests []string
			Eventually(t, "two guests start", func() bool {
				guests = qemuChildren(cmd.Process.Pid)
				return len(guests) == 2
			})

			// A terminal signals the whole process group.
			if err := syscall.Kill(-cmd.Process.Pid, c.signal); err != nil {
				t.Fatal(err)
			}
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != c.status {
				t.Errorf("got %v, want status %d", err, c.status)
			}
			for _, dir := range guests {
				// A zombie that waits for init has no executable any more.
				Eventually(t, dir+" goes away", func() bool {
					_, err := os.Readlink(filepath.Join(dir, "exe"))
					return err != nil
				})
			}
			if left, err := os.ReadDir(cmd.Dir); err != nil || len(left) > 0 {
				t.Errorf("left behind: %v (%v)", left, err)
			}
		})
	}
}

func awaitLine(t *testing.T, r io.Reader, prefix string) {
	t.Helper()
	for lines := bufio.NewScanner(r); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), prefix) {
			return
		}
		t.Log(lines.Text())
	}
	t.Fatalf("xsvm ended without printing %q", prefix)
}

// qemuChildren returns the /proc directories of a process's guests.
func qemuChildren(parent int) []string {
	var dirs []string
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		status, _ := os.ReadFile(file) // the process may have ended
		if text := string(status); strings.HasPrefix(text, "Name:\tqemu") && strings.Contains(text, fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	return dirs
}
