package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/xsbench/measure"
)

// The test program stands in for xsbench, so that the race detector watches both ends.
const asCommand = "XSBENCH_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// hang is how long a process may take before it counts as hanging.
const hang = time.Minute

type process struct {
	t *testing.T
	*exec.Cmd
	stdout, stderr strings.Builder
	lines          *bufio.Scanner // of standard error
}

// start runs xsbench in a directory of its own. Words before the subcommand that
// have a = are its environment.
func start(t *testing.T, words ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	env := append(os.Environ(), asCommand+"=1", "OMPI_MCA_btl_xensock_if_include=lo", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	env = append(env, "OMPI_MCA_btl_xensock_key=test")
	args := strings.Fields(strings.Join(words, " "))
	for ; len(args) > 0 && strings.Contains(args[0], "="); args = args[1:] {
		env = append(env, args[0])
	}
	p := &process{t: t, Cmd: exec.CommandContext(ctx, Must(os.Executable()), args...)}
	p.Env, p.Dir, p.Stdout = env, t.TempDir(), &p.stdout
	p.lines = bufio.NewScanner(Must(p.StderrPipe()))
	Check(t, p.Start())
	t.Cleanup(func() { cancel(); _ = p.Wait() })
	return p
}

func (p *process) fatalf(format string, args ...any) {
	p.t.Helper()
	p.t.Fatalf("%v: %s\nstdout: %s\nstderr: %s", p.Args[1:], fmt.Sprintf(format, args...), &p.stdout, &p.stderr)
}

// line reads standard error up to a line with the prefix, and returns the rest of that.
func (p *process) line(prefix string) (string, bool) {
	for p.lines.Scan() {
		fmt.Fprintln(&p.stderr, p.lines.Text())
		if rest, found := strings.CutPrefix(p.lines.Text(), prefix); found {
			return rest, true
		}
	}
	return "", false
}

func (p *process) await(prefix string) string {
	p.t.Helper()
	rest, found := p.line(prefix)
	if !found {
		p.fatalf("it never said %q", prefix)
	}
	return rest
}

// exits waits for the status, and for phrases on either stream.
func (p *process) exits(status int, phrases ...string) *process {
	p.t.Helper()
	p.line("\n")
	if err := p.Wait(); p.ProcessState.ExitCode() != status {
		p.fatalf("got %v, want status %d", err, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.stdout.String()+p.stderr.String(), phrase) {
			p.fatalf("the output lacks %q", phrase)
		}
	}
	return p
}

// result reads the output of --json -.
func (p *process) result() (r measure.Result) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.exits(0).stdout.String()), &r); err != nil {
		p.fatalf("%v", err)
	}
	return r
}

// listen starts a listener, and returns the words that connect to it.
func listen(t *testing.T, words string) (*process, string) {
	p := start(t, words, "--listen 127.0.0.1:0")
	addr, _, _ := strings.Cut(p.await("Listening on "), ". ")
	return p, "--connect " + addr
}

// child returns the ID of the one process that p has started.
func (p *process) child() (pid int) {
	parent := fmt.Sprintf("\nPPid:\t%d\n", p.Process.Pid)
	for _, entry := range Must(os.ReadDir("/proc")) {
		if status, _ := os.ReadFile("/proc/" + entry.Name() + "/status"); strings.Contains(string(status), parent) {
			Must(fmt.Sscan(entry.Name(), &pid))
			return pid
		}
	}
	p.fatalf("it has no child")
	return 0
}

func awaitDeath(t *testing.T, pid int) {
	t.Helper()
	Eventually(t, fmt.Sprint("process ", pid, " is dead"), func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return err != nil || strings.Contains(string(status), "zombie")
	})
}
