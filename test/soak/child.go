package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xensock/xensock/test/internal/sever"
)

// A child is the supervisor's hold on a worker.
type child struct {
	name   string
	cmd    *exec.Cmd
	input  io.WriteCloser
	doomed atomic.Bool // set before it is killed or dismissed
	gone   chan struct{}
	latest atomic.Pointer[report]

	mu       sync.Mutex
	sessions map[sessionID]chan event
	process  *sever.Process // nil once it is gone
}

// startChild calls fail for all that the worker must not do.
func startChild(name string, p posting, env []string, fail context.CancelCauseFunc) (*child, error) {
	text, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	// This name holds even if the program is rebuilt meanwhile.
	c := &child{name: name, cmd: exec.Command("/proc/self/exe"), gone: make(chan struct{}), sessions: map[sessionID]chan event{}}
	c.latest.Store(new(report))
	c.cmd.Env = append(append(os.Environ(), env...), workerVariable+"="+string(text))
	c.cmd.Stderr = os.Stderr
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if c.input, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	} else if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	if c.process, err = sever.Open(c.cmd.Process.Pid); err != nil {
		return nil, errors.Join(err, c.cmd.Process.Kill(), c.cmd.Wait())
	}
	go func() {
		defer close(c.gone)
		defer c.letGo()
		c.listen(output, fail)
		if err := c.cmd.Wait(); !c.doomed.Load() {
			fail(errors.Join(fmt.Errorf("%s has ended by itself", name), err))
		}
	}()
	return c, nil
}

func (c *child) letGo() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.process.Close()
	c.process = nil
}

// sockets visits those of the worker.
func (c *child) sockets(visit func(sever.Socket)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process == nil {
		return nil
	}
	return c.process.Visit(visit)
}

// A failure is one that a worker has reported.
type failure struct {
	worker string
	event
}

func (f failure) Error() string { return f.worker + ": " + f.Failure }
func (f failure) Is(target error) bool {
	return f.Spoilt && target == errSpoilt || f.Hang && target == errHang
}

func (c *child) listen(output io.Reader, fail context.CancelCauseFunc) {
	for events := json.NewDecoder(output); ; {
		var e event
		switch err := events.Decode(&e); {
		case err != nil:
			return
		case e.Report != nil:
			c.latest.Store(e.Report)
		case e.Failure != "":
			fail(failure{c.name, e})
		default:
			c.mu.Lock()
			c.sessions[e.Session] <- e
			if e.Address == "" {
				delete(c.sessions, e.Session)
			}
			c.mu.Unlock()
		}
	}
}

// begin starts one end of a session, and returns its news.
func (c *child) begin(o order) <-chan event {
	news := make(chan event, 2)
	c.mu.Lock()
	c.sessions[o.Session] = news
	c.mu.Unlock()
	c.tell(o)
	return news
}

// tell and signal leave a worker's end for startChild to judge.
func (c *child) tell(o order)            { _ = json.NewEncoder(c.input).Encode(o) }
func (c *child) signal(s syscall.Signal) { _ = c.cmd.Process.Signal(s) }

// kill returns when the worker is gone.
func (c *child) kill(s syscall.Signal) {
	c.doomed.Store(true)
	c.signal(s)
	c.signal(syscall.SIGCONT)
	<-c.gone
}
