package faults

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// hang is how long something with no stated limit may take.
const hang = time.Minute

// A process is one end of a conversation.
type process struct {
	t       *testing.T
	name    string
	cmd     *exec.Cmd
	cues    *json.Encoder
	pipe    *os.File
	reports *json.Decoder
	heard   []Report // and not yet asked for
}

func start(t *testing.T, name string, order Order) *process {
	cmd := exec.Command(filepath.Join(scratch, "peer"), string(Must(json.Marshal(order))))
	log := Must(os.CreateTemp(inMemory, "log"))
	defer log.Close()
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{}, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if order.Apart {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	}
	p := &process{t: t, name: name, cmd: cmd, cues: json.NewEncoder(Must(cmd.StdinPipe())), pipe: Must(cmd.StdoutPipe()).(*os.File)}
	p.reports = json.NewDecoder(p.pipe)
	Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the %s also said: %+v\n%s", name, p.heard, Must(os.ReadFile(log.Name())))
		}
		Check(t, os.Remove(log.Name()))
	})
	return p
}

func (p *process) cue(c Cue) { Check(p.t, p.cues.Encode(c)) }

// await returns the first report of any of the events.
func (p *process) await(events ...Event) Report {
	p.t.Helper()
	Check(p.t, p.pipe.SetReadDeadline(time.Now().Add(hang)))
	for {
		if i := slices.IndexFunc(p.heard, func(r Report) bool { return slices.Contains(events, r.Event) }); i >= 0 {
			r := p.heard[i]
			p.heard = slices.Delete(p.heard, i, i+1)
			return r
		}
		var r Report
		if err := p.reports.Decode(&r); err != nil {
			_ = p.cmd.Process.Signal(syscall.SIGQUIT)
			time.Sleep(time.Second) // for its stacks
			p.t.Fatalf("the %s has not reported %v: %v", p.name, events, err)
		}
		p.heard = append(p.heard, r)
	}
}

// awaitStop returns once the kernel says that the process has stopped.
func (p *process) awaitStop() {
	Eventually(p.t, fmt.Sprintf("the %s has stopped", p.name), func() bool {
		var info unix.Siginfo
		Check(p.t, unix.Waitid(unix.P_PID, p.cmd.Process.Pid, &info, unix.WSTOPPED|unix.WNOHANG, nil))
		return info.Signo != 0
	})
}

func (p *process) resume() { Check(p.t, p.cmd.Process.Signal(syscall.SIGCONT)) }

func (p *process) awaitDeath() {
	_ = p.cmd.Wait()
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
		p.t.Fatalf("the %s ended with %v", p.name, p.cmd.ProcessState)
	}
}
