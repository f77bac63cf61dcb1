package socket

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

const orderVariable = "XENSOCK_TEST_ORDER"

// An order tells another process how to listen, and what to do with its callers.
type order struct {
	World   world
	Role    role
	Size    int
	OneCore bool
	MarkEnd bool // a relay is one-way, and adds cleanEnd if it sees one
	Callee  string
	Address string // filled in where the process starts
}

const cleanEnd = "the end"

type role int

const (
	echo          role = iota
	relay              // joins each two callers
	writeExit          // writes Size bytes, closes, and exits at once
	writeStay          // writes Size bytes, and does no more
	describe           // writes its Status
	callWriteExit      // dials Callee, and then does as writeExit to it, at its own caller's word
	shutStay           // calls CloseWrite, and does no more
)

// A peer is that process: on this machine, or in the other guest.
type peer struct {
	address string
	signal  func(syscall.Signal)
}

func (w world) start(t *testing.T, o order) peer {
	o.World, o.Address = w, w.anyPort()
	if !inGuest() {
		p, end := spawn(o)
		t.Cleanup(end)
		return p
	}
	control := newWorld(*network, grant.Kind(*backend), "").dial(t, *peerAt)
	in, out := json.NewDecoder(control), json.NewEncoder(control)
	p := peer{signal: func(s syscall.Signal) { Check(t, out.Encode(s), in.Decode(&s)) }}
	Check(t, control.SetDeadline(time.Time{}), out.Encode(o), in.Decode(&p.address))
	return p
}

func spawn(o order) (p peer, end func()) {
	cmd := exec.Command(Must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), orderVariable+"="+string(Must(json.Marshal(o))), "GORACE=atexit_sleep_ms=0 halt_on_error=1"), os.Stderr
	if o.OneCore {
		cmd.Path, cmd.Args = Must(exec.LookPath("taskset")), []string{"taskset", "-c", fmt.Sprint(firstCore()), cmd.Path}
	}
	Must(cmd.StdinPipe())
	out := bufio.NewScanner(Must(cmd.StdoutPipe()))
	Must(0, cmd.Start())
	out.Scan()
	return peer{out.Text(), func(s syscall.Signal) {
			Must(0, cmd.Process.Signal(s))
			switch s {
			case syscall.SIGSTOP:
				Must(0, unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
			case syscall.SIGKILL:
				// Until it has exited, its listener may outlast its connections. The test may have reaped it.
				_ = unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
			}
		}}, func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
}

func firstCore() (core int) {
	var allowed unix.CPUSet
	Must(0, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(core) {
		core++
	}
	return core
}

// serve starts a peer for each caller, and passes signals on to it.
func serve() {
	l := Must(newWorld(*network, grant.Kind(*backend), "").listenAt(*serveAt))
	fmt.Println(l.Addr())
	go exitWithParent()
	for {
		control := Must(l.Accept())
		go func() {
			defer control.Close()
			in, out := json.NewDecoder(control), json.NewEncoder(control)
			var o order
			Must(0, in.Decode(&o))
			o.Address = *serveAt
			p, end := spawn(o)
			defer end()
			var s syscall.Signal
			for err := out.Encode(p.address); err == nil && in.Decode(&s) == nil; err = out.Encode(s) {
				p.signal(s)
			}
		}()
	}
}

func outlivePeer() {
	w := newWorld(*network, grant.Kind(*backend), "")
	w.PeerTimeout = 4 * time.Second
	c := Must(w.tryDial(*peerAt))
	fmt.Println(w.checkPath(c))
	_, err := c.Read(make([]byte, 1))
	fmt.Printf("reset=%v timeout=%v %v\n", errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.ETIMEDOUT), err)
}

func exitWithParent() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// kept are connections that must not be collected.
var kept []net.Conn

func play(text string) {
	var o order
	Must(0, json.Unmarshal([]byte(text), &o))
	l := Must(o.World.listenAt(o.Address))
	fmt.Println(l.Addr())
	go exitWithParent()
	if o.Role == echo {
		echoAll(l)
	}
	for {
		switch c := Must(l.Accept()).(*xensock.Conn); o.Role {
		case relay:
			// The greeting lets the caller make its second connection the second.
			Must(c.Write([]byte{0}))
			if other := Must(l.Accept()); !o.MarkEnd {
				go splice(c, other)
			} else if _, err := io.Copy(c, other); err == nil {
				Must(io.WriteString(c, cleanEnd))
				c.Close()
			} else {
				panic(err)
			}
		case callWriteExit:
			kept = append(kept, c)
			callee := Must(o.World.tryDial(o.Callee))
			Must(c.Write([]byte{0}))
			Must(c.Read(make([]byte, 1)))
			c = callee
			fallthrough
		case writeExit:
			Must(c.Write(pattern(o.Size)))
			Must(0, c.Close())
			os.Exit(0)
		case writeStay:
			Must(c.Write(pattern(o.Size)))
			kept = append(kept, c)
		case shutStay:
			Must(0, c.CloseWrite())
			kept = append(kept, c)
		case describe:
			Must(0, json.NewEncoder(c).Encode(c.Status()))
			c.Close()
		}
	}
}

// splice passes an end on as a close, as nettest has no half-closes.
func splice(a, b net.Conn) {
	_ = Together(
		func() error { pipe(a, b); return a.Close() },
		func() error { pipe(b, a); return b.Close() })
}

func pinTo(core int) error {
	var only unix.CPUSet
	only.Set(core)
	return unix.SchedSetaffinity(0, &only)
}
