package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/admin/doctor"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/doctortest"
	"github.com/xensock/xensock/internal/xsbench/measure"
)

// Links between guests are examined in test/e2e. Here the peer is a process of this machine.

// login runs the command as sshd does: in a shell, and without the caller's variables.
const login = `exec env -i sh -c "$2"`

// examinePeer runs doctor --peer with a remote shell that is this script.
func examinePeer(t *testing.T, script string, args ...string) doctortest.Report {
	t.Helper()
	t.Setenv("OMPI_MCA_btl_xensock_if_include", "lo")
	rsh := filepath.Join(t.TempDir(), "rsh")
	Check(t, os.WriteFile(rsh, []byte(script), 0o600))
	command := append(looker(t, "doctor --json --ompi-info= --peer vm2 "+RegionFile(t, 1<<20)), "--rsh", "sh "+rsh, "--peer-xsctl", Must(os.Executable()))
	var out, errs strings.Builder
	exit := run(append(command, args...), &out, &errs)
	return doctortest.Read(t, out.String()+errs.String(), exit != 0)
}

func TestDoctorOfALinkOnSharedMemory(t *testing.T) {
	// The remote shell must keep this path as one word, and the login's chatter does no harm.
	const xsctl = "it's $HOME; xsctl"
	home := t.TempDir()
	Check(t, os.Symlink(Must(os.Executable()), filepath.Join(home, xsctl)))
	l := examinePeer(t, `[ "$1" = me@fd00::2 ] || exit 9; printf 'Welcome\nno newline'; cd `+home+"; "+login, "--peer", " me@[fd00::2] ", "--peer-xsctl", "~/"+xsctl).Healthy().
		Finds("path", doctor.OK, "Link to me@fd00::2", "shared memory", "local").Finds("peer", doctor.Warning, "nothing was tested between guests").
		Finds("latency", doctor.OK, "one way", "plain TCP").Finds("bandwidth", doctor.OK, "B/s").Link()
	if l.Path != measure.OverShared || l.SharedBytes == 0 || l.TCPBytes != 0 || l.Xensock.Latency <= 0 || l.TCP.Bandwidth <= 0 {
		t.Errorf("%+v", l)
	}
}

func TestDoctorOfALinkOnTCP(t *testing.T) {
	t.Setenv("OMPI_MCA_btl_xensock_backends", "none")
	t.Setenv("OMPI_MCA_btl_xensock_require_shm", "1")
	l := examinePeer(t, login).Finds("path", doctor.Broken, "TCP", "backends").Link()
	if l.Path != measure.OverTCP || l.SharedBytes != 0 || l.TCPBytes == 0 || l.Xensock.Bandwidth <= 0 {
		t.Errorf("%+v", l)
	}
}

func TestDoctorOfAPeerThatDoesNotStart(t *testing.T) {
	examinePeer(t, login, "--rsh", "no-such-ssh").Finds("peer", doctor.Broken, "no-such-ssh", "install ssh")
	examinePeer(t, login, "--peer-xsctl", "/no/xsctl").Finds("peer", doctor.Broken, "/no/xsctl cannot be run there", "--peer-xsctl")
	examinePeer(t, "echo Permission denied >&2; exit 255").Finds("peer", doctor.Broken, "status 255", "Permission denied", "vm2 true")
	examinePeer(t, `echo 'xsctl: unknown command "doctor-peer" for "xsctl"' >&2; exit 1`).Finds("peer", doctor.Broken, "too old", "same release")
	examinePeer(t, `echo 'xensock-remote {"Version":99}'; cat`).Finds("peer", doctor.Broken, "version 99", "same release")
	examinePeer(t, `echo 'xensock-remote {"Version":1}'; read request; echo out of memory >&2`).Finds("link", doctor.Broken, "hung up", "out of memory")
}

func TestDoctorGivesUpOnASilentPeer(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	start := time.Now()
	examinePeer(t, "echo $$ >"+pidFile+"; exec sleep 600", "--timeout", "4s").Finds("peer", doctor.Broken, "within 4s", "raise --timeout")
	if took := time.Since(start); took > 30*time.Second {
		t.Errorf("it took %v", took)
	}
	pid := Must(strconv.Atoi(strings.TrimSpace(string(Must(os.ReadFile(pidFile))))))
	if syscall.Kill(pid, 0) == nil {
		t.Error("the remote shell still runs")
	}
}

func TestDoctorRefusesWhatIsNoPeer(t *testing.T) {
	for _, c := range []struct{ flag, value, phrase string }{
		{"--peer", "", "not one host"},
		{"--peer", "-oProxyCommand=true", "not one host"},
		{"--peer", "me@-v", "not one host"},
		{"--peer", "vm2;true", "not one host"},
		{"--peer", "$(true)", "not one host"},
		{"--peer", "vm2,vm3", "not one host"},
		{"--peer", "vm2:22", "-p 22"},
		{"--rsh", " ", "--rsh is empty"},
		{"--peer-xsctl", "-v", "is no program"},
		{"--timeout", "0", "4s or more"},
	} {
		var out, errs strings.Builder
		exit := run([]string{"doctor", "--peer=vm2", "--rsh=false", c.flag + "=" + c.value}, &out, &errs)
		if exit != 1 || out.Len() > 0 || !strings.Contains(errs.String(), c.phrase) {
			t.Errorf("%s %q: status %d: %s%s", c.flag, c.value, exit, &out, &errs)
		}
	}
	if _, errs, exit := look(t, "doctor --timeout 1m"); exit != 1 || !strings.Contains(errs, "go with --peer") {
		t.Errorf("status %d: %s", exit, errs)
	}
}
