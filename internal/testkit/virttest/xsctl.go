package virttest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/testkit"
)

// Xsctl runs the built command against one daemon, with records of its own.
type Xsctl struct {
	Store virt.Store

	t       *testing.T
	program string
	daemon  *Daemon
}

// Xsctl deletes the regions when the test ends.
func (d *Daemon) Xsctl(t *testing.T, program string) Xsctl {
	x := Xsctl{virt.Store(t.TempDir()), t, program, d}
	t.Cleanup(func() {
		regions, _ := x.Store.Regions()
		formers, _ := x.Store.FormerRegions()
		for _, path := range formers {
			regions = append(regions, virt.Region{Path: path})
		}
		for _, r := range regions {
			os.Remove(d.Path(r.Path))
			os.Remove(d.Path(r.InterlockPath()))
		}
	})
	return x
}

func (x Xsctl) command(args string) *exec.Cmd {
	line := append(x.daemon.inside(x.program), strings.Fields(args)...)
	cmd := exec.Command(line[0], append(line[1:], "--connect", x.daemon.URI, "--state-dir", string(x.Store))...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run checks the exit status, and that all the phrases are printed.
func (x Xsctl) Run(args string, status int, phrases ...string) string {
	x.t.Helper()
	_, wait := x.Begin(args)
	return wait(status, phrases...)
}

// Begin is Run in two halves.
func (x Xsctl) Begin(args string) (_ *os.Process, wait func(status int, phrases ...string) string) {
	var out strings.Builder
	cmd := x.command(args)
	cmd.Stdout, cmd.Stderr = &out, &out
	testkit.Check(x.t, cmd.Start())
	return cmd.Process, func(status int, phrases ...string) string {
		x.t.Helper()
		err := cmd.Wait()
		if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(out.String(), p) }) {
			x.t.Fatalf("xsctl %s: %v, want status %d and %q:\n%s", args, err, status, phrases, &out)
		}
		return out.String()
	}
}

// Destination returns the arguments of xsctl migrate that lead to this host.
func (x Xsctl) Destination() string {
	script := filepath.Join(x.t.TempDir(), "xsctl")
	line := strings.Join(x.daemon.inside(x.program, "--state-dir", string(x.Store)), "' '")
	testkit.Check(x.t, os.WriteFile(script, []byte("#!/bin/sh\nexec '"+line+`' "$@"`), 0o700))
	return " " + x.daemon.URI + " --migrateuri " + x.daemon.MigrationURI() + " --remote-xsctl " + script
}

// Move is Report for drain, resume and migrate.
func (x Xsctl) Move(args string) (m virt.Move) {
	x.t.Helper()
	testkit.Check(x.t, json.Unmarshal([]byte(x.Run(args+" --json", 0)), &m))
	return m
}

// Report runs a command that must succeed.
func (x Xsctl) Report(args string) (r virt.Report) {
	x.t.Helper()
	testkit.Check(x.t, json.Unmarshal([]byte(x.Run(args+" --json", 0)), &r))
	return r
}

// Watch runs xsctl watch until the test ends. await skips to the next event of
// a kind, but no pages may have been reclaimed on the way.
func (x Xsctl) Watch(flags string) (await func(kind string) virt.Event) {
	events, sink, err := os.Pipe()
	testkit.Check(x.t, err)
	defer sink.Close()
	cmd := x.command("watch --json " + flags)
	cmd.Stdout, cmd.Stderr = sink, os.Stderr
	testkit.Check(x.t, cmd.Start())
	x.t.Cleanup(func() {
		defer events.Close()
		testkit.Check(x.t, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
	})
	decoder := json.NewDecoder(events)
	return func(kind string) virt.Event {
		x.t.Helper()
		testkit.Check(x.t, events.SetReadDeadline(time.Now().Add(time.Minute/2)))
		for {
			var e virt.Event
			testkit.Check(x.t, decoder.Decode(&e))
			x.t.Log(e.Message)
			switch e.Kind {
			case kind:
				return e
			case "reclaimed", "error":
				x.t.Fatalf("want %s, got %+v", kind, e)
			}
		}
	}
}
