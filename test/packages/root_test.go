//go:build full

package packages

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

var tree = Must(filepath.Abs("../.."))

// A root is a Debian system in a directory. Its scripts see the source tree in /src,
// this machine's Go, and in /out a directory that all roots of one release share.
type root struct{ dir, out string }

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args[0], err, out)
	}
	return string(out)
}

// isolated returns a command whose mounts and processes end with it. A namespace of users
// lets root mount in a container too.
func isolated(t *testing.T, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	same := []syscall.SysProcIDMap{{ContainerID: 0, HostID: 0, Size: 1 << 16}}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		UidMappings: same, GidMappings: same, GidMappingsEnableSetgroups: true,
	}
	return cmd
}

// newRoot returns a root that has only apt, systemd and what those need.
func newRoot(t *testing.T, suite string) root {
	r := root{dir: t.TempDir(), out: t.TempDir()}
	// apt and the jobs run as other users.
	Check(t, os.Chmod(filepath.Dir(r.dir), 0o755), os.Chmod(r.dir, 0o755), os.Chmod(r.out, 0o755))
	args := []string{"--mode=root", "--variant=apt", "--include=systemd", "--skip=cleanup/apt/lists", "--dpkgopt=force-unsafe-io",
		`--aptopt=APT::Install-Recommends "false"`, `--aptopt=APT::Get::Assume-Yes "true"`, suite, r.dir}
	mirror := os.Getenv("DEBIAN_MIRROR")
	if mirror != "" {
		args = append(args, mirror)
	}
	output(t, isolated(t, "mmdebstrap", args...))
	return r
}

// clone returns a copy of the root as it is now.
func (r root) clone(t *testing.T) root {
	dir := t.TempDir()
	output(t, exec.Command("cp", "--archive", r.dir+"/.", dir))
	return root{dir: dir, out: r.out}
}

// enter is a script that runs the script $1 in the root. The caches spare Go the network and most of its work.
const enter = `
	bind() { mkdir -p "$DIR$2"; mount --rbind "$1" "$DIR$2"; }
	mount --make-rprivate /
	bind "$DIR" "" # rpm runs scripts only below a mount point
	bind /dev /dev
	bind /sys /sys
	mount -t proc proc "$DIR/proc"
	mount -t tmpfs tmpfs "$DIR/dev/shm"
	bind "$TREE" /src
	mount -o remount,bind,ro "$DIR/src"
	bind "$OUT" /out
	bind "$(go env GOROOT)" /go/root
	bind "$(go env GOMODCACHE)" /go/modules
	bind "$(go env GOCACHE)" /go/cache
	exec chroot "$DIR" env -i HOME=/root PATH=/usr/sbin:/usr/bin:/go/root/bin DEBIAN_FRONTEND=noninteractive \
		${http_proxy:+http_proxy="$http_proxy"} GOMODCACHE=/go/modules GOCACHE=/go/cache GOPROXY=off \
		GOFLAGS=-buildvcs=false SOURCE_DATE_EPOCH=1700000000 sh -ec "$1"
`

func (r root) command(t *testing.T, before, script string) *exec.Cmd {
	cmd := isolated(t, "sh", "-ec", before+enter, "sh", script)
	cmd.Env = append(os.Environ(), "DIR="+r.dir, "OUT="+r.out, "TREE="+tree)
	return cmd
}

// run returns what a script prints, and fails the test if the script fails.
func (r root) run(t *testing.T, script string) string {
	t.Helper()
	return output(t, r.command(t, "", script))
}

// runOffline is run with no network but loopback.
func (r root) runOffline(t *testing.T, script string) string {
	t.Helper()
	cmd := r.command(t, "ip link set lo up", script)
	cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
	return output(t, cmd)
}

// prints fails the test unless the script prints exactly these words.
func (r root) prints(t *testing.T, script, want string) {
	t.Helper()
	got := strings.Join(strings.Fields(r.run(t, script)), " ")
	if got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

// refuses fails the test unless the script fails with this text.
func (r root) refuses(t *testing.T, script, want string) {
	t.Helper()
	out, err := r.command(t, "", script).CombinedOutput()
	if err == nil || !strings.Contains(string(out), want) {
		t.Errorf("%s: want a failure with %q, got %v\n%s", script, want, err, out)
	}
}
