package dropin

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/internal/sys/tcpstate"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// A side is one of a connection's two ends.
type side int

const (
	dialer side = iota
	acceptor
)

var sides = []side{dialer, acceptor}

func (s side) other() side    { return 1 - s }
func (s side) String() string { return [...]string{"dialer", "acceptor"}[s] }

// An end is one end of a connection, and what a script has done to it.
type end struct {
	conn
	peer *end
	// fd is for watching the kernel, which must not go through the connection under test.
	fd int

	// These are offsets in the text.
	sent, received int

	closed, writeShut bool
	readDeadline      time.Time
	wroteInVain       bool // it has written to a peer that answers with a reset
}

func newEnds(t *testing.T, dialled, accepted conn) [2]*end {
	const apart = 1000 // the two directions carry different bytes
	a := &end{conn: dialled, fd: descriptorOf(t, dialled), received: apart}
	b := &end{conn: accepted, fd: descriptorOf(t, accepted), sent: apart, peer: a}
	a.peer = b
	return [2]*end{a, b}
}

func descriptorOf(t *testing.T, c conn) int {
	hasPort := func(addr unix.Sockaddr, want net.Addr) bool {
		ip, ok := addr.(*unix.SockaddrInet4)
		return ok && ip.Port == portOf(want)
	}
	found := descriptors(func(fd int) bool {
		own, _ := unix.Getsockname(fd)
		peer, _ := unix.Getpeername(fd)
		return hasPort(own, c.LocalAddr()) && hasPort(peer, c.RemoteAddr())
	})
	if len(found) != 1 {
		t.Fatalf("the connection has the descriptors %v", found)
	}
	return found[0]
}

// unread is how many bytes the peer has written that this end has not read.
func (e *end) unread() int { return e.peer.sent - e.received }

// shows reports whether the kernel has any of the events for the socket.
func (e *end) shows(events int16) bool {
	fds := []unix.PollFd{{Fd: int32(e.fd), Events: events}}
	for Second(unix.Poll(fds, 0)) != nil { // a signal has come
	}
	return fds[0].Revents&events != 0
}

// holdsBack reports whether the kernel has bytes that it has not passed to the peer's socket.
func (e *end) holdsBack() bool {
	if e.closed || e.peer.closed {
		return false
	}
	info, err := unix.GetsockoptTCPInfo(e.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State != unix.BPF_TCP_CLOSE && info.Notsent_bytes > 0
}

// hasHeardEnd reports whether the peer's FIN or reset has come. POLLRDHUP would not tell, because
// CloseRead sets it too.
func (e *end) hasHeardEnd() bool {
	state := Must(unix.GetsockoptTCPInfo(e.fd, unix.IPPROTO_TCP, unix.TCP_INFO)).State
	return state != unix.BPF_TCP_ESTABLISHED && state != unix.BPF_TCP_FIN_WAIT1 && state != unix.BPF_TCP_FIN_WAIT2
}

// isReleased reports whether the kernel has closed the socket. A child that another test is
// starting holds it open after Close, until the child has run exec.
func (e *end) isReleased() bool {
	_, err := tcpstate.Owner(e.LocalAddr().(*net.TCPAddr).AddrPort(), e.RemoteAddr().(*net.TCPAddr).AddrPort())
	return errors.Is(err, fs.ErrNotExist)
}

// isSettled reports whether the kernel has done all that decides the end's next call.
func (e *end) isSettled() bool {
	switch {
	case e.closed:
		return true
	case e.wroteInVain:
		return e.shows(unix.POLLHUP)
	case e.peer.holdsBack():
		return e.shows(unix.POLLIN)
	case e.peer.closed:
		return e.peer.isReleased() && e.hasHeardEnd()
	case e.peer.writeShut:
		return e.hasHeardEnd()
	}
	return true
}

// write returns what the call did, as do the methods below.
func (e *end) write(call writeCall, size int) string {
	n, err := call.do(e.conn, text(e.sent, size))
	e.sent += n
	e.wroteInVain = e.wroteInVain || n > 0 && e.peer.closed
	return fmt.Sprint(n, " ", kind(err))
}

// read goes on until it has size bytes, because the pieces in which they come are arbitrary.
func (e *end) read(call readCall, size int) string {
	buffer := make([]byte, size)
	var got int
	var err error
	for got < size && err == nil {
		var n int
		n, err = call.do(e.conn, buffer[got:])
		got += n
	}
	return e.took(buffer[:got], err)
}

func (e *end) took(got []byte, err error) string {
	wrong := checkText(e.received, got)
	e.received += len(got)
	if wrong != nil {
		return wrong.Error()
	}
	return fmt.Sprint(len(got), " ", kind(err))
}

// briefly runs a read that would wait for ever.
func (e *end) briefly(read func() string) string {
	if !e.readDeadline.IsZero() && time.Until(e.readDeadline) < 0 {
		return read()
	}
	_ = e.SetReadDeadline(time.Now().Add(2 * time.Millisecond))
	defer func() { _ = e.SetReadDeadline(e.readDeadline) }()
	return read()
}

// twins are a connection of xensock's and one of package net's, which get the same calls.
type twins struct {
	t        *testing.T
	random   *rand.Rand
	cfg      xensock.Config
	listener net.Listener
	tested   [2]*end
	model    [2]*end
	history  []string
}

func newTwins(t *testing.T, cfg xensock.Config) *twins {
	w := &twins{t: t, random: seed.Random(t), cfg: cfg, listener: listen(t, cfg)}
	w.tested = newEnds(t, dial(t, cfg, w.listener.Addr().String()), accept(t, w.listener))
	plain := listenPlain(t)
	w.model = newEnds(t, dialPlain(t, plain.Addr().String()), accept(t, plain))
	t.Cleanup(func() {
		if t.Failed() {
			const shown = 30
			t.Logf("the last calls:\n%s\ndialer: %v\nacceptor: %v",
				strings.Join(w.history[max(len(w.history)-shown, 0):], "\n"), w.status(dialer), w.status(acceptor))
		}
	})
	return w
}

func (w *twins) status(s side) xensock.Status { return status(w.tested[s].conn) }

// both takes a step at one side of both connections, and ends the test if the outcomes differ.
func (w *twins) both(s side, what string, step func(*end) string) {
	w.t.Helper()
	want := w.take(w.model[s], step)
	w.history = append(w.history, fmt.Sprintf("%v: %s: %s", s, what, want))
	if got := w.take(w.tested[s], step); got != want {
		w.t.Fatalf("%v: %s: got %q, but net.TCPConn gives %q", s, what, got, want)
	}
}

func (w *twins) take(e *end, step func(*end) string) string {
	w.t.Helper()
	stuck := time.AfterFunc(patience, func() { e.Close() })
	outcome := step(e)
	if !stuck.Stop() {
		return "stuck"
	}
	Eventually(w.t, "the kernel has passed on what was done", func() bool { return e.isSettled() && e.peer.isSettled() })
	return outcome
}

func (w *twins) write(s side, call writeCall, size int) {
	w.both(s, fmt.Sprint(call.name, " of ", size), func(e *end) string { return e.write(call, size) })
}

// read takes up to size of the unread bytes. If there are none, it finds out why.
func (w *twins) read(s side, call readCall, size int) {
	model := w.model[s]
	size = min(size, max(model.unread(), 1))
	waits := !model.closed && model.unread() == 0 && !model.shows(unix.POLLIN)
	w.both(s, fmt.Sprint(call.name, " of ", size), func(e *end) string {
		if waits {
			return e.briefly(func() string { return e.read(call, size) })
		}
		return e.read(call, size)
	})
}

func (w *twins) readAll(s side) {
	if n := w.model[s].unread(); n > 0 {
		w.read(s, plainRead, n)
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// someSize returns a size up to most, of which each order of magnitude is about as likely.
func someSize(random *rand.Rand, most int) int {
	return 1 + random.IntN(max(most>>random.IntN(17), 1))
}
