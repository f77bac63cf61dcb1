package dropin

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

const (
	// scriptRing is small, so that a script can overflow it with less than TCP holds.
	scriptRing = 128 << 10
	// mostUnread is well below what TCP holds on loopback, so that no write of a script waits.
	mostUnread = 256 << 10
)

// Long scripts go through every change of path in a random order, with random calls in between.
func TestScriptsAcrossChangesOfPath(t *testing.T) {
	t.Parallel()
	for i := range 6 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
				cfg.RingSize = scriptRing
				w := newTwins(t, private(cfg))
				changes := []func(){w.overflow, w.overflow, w.fillUp, w.cutLink, w.endLink, w.endLink, w.halfClose}
				if cfg.Region != "" {
					changes = append(changes, w.drain)
				}
				if i < 2 {
					changes = append(changes, w.idle)
				}
				w.random.Shuffle(len(changes), func(a, b int) { changes[a], changes[b] = changes[b], changes[a] })
				w.greet()
				w.calls(w.random.IntN(20))
				w.grow()
				for _, change := range changes {
					w.calls(30)
					change()
					w.calls(30)
				}
				if i%2 == 0 {
					w.export()
					w.calls(30)
				}
				w.finish()
				w.wantBothPaths()
			})
		})
	}
}

// Short scripts try many ways to end a connection, each just after some change of path.
func TestScriptsThatEndAConnection(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
		cfg.RingSize = scriptRing
		for i := range 120 {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				if i%6 == 0 {
					w := newTwins(t, cfg)
					w.calls(4)
					w.finish()
					return
				}
				own := cfg
				if i%6 == 1 {
					own = private(cfg)
				}
				w := newTwins(t, own)
				w.join()
				w.calls(w.random.IntN(8))
				[]func(){1: w.endLink, w.overflow, w.export, w.join, w.join}[i%6]()
				w.finish()
				w.wantBothPaths()
			})
		}
	})
}

// A join compares the first bytes that the two ends have seen. A reader asks only about those
// that it knows.
func TestJoinAfterRawReadsOfTheFirstBytes(t *testing.T) {
	t.Parallel()
	w := newTwins(t, configFor(""))
	for _, s := range sides {
		w.write(s, plainWrite, 10)
		w.read(s.other(), readCall{"raw Read", readRaw}, 10)
	}
	w.join()
	w.wantBothPaths()
}

// A writer that does not know its own first bytes cannot prove them.
func TestRawWriteOfTheFirstBytesKeepsAConnectionOnTCP(t *testing.T) {
	t.Parallel()
	w := newTwins(t, configFor(""))
	w.write(dialer, writeCall{"raw Write", writeRaw}, 10)
	// A first try may fail for another cause, such as a listener that is slow to answer.
	Eventually(t, "the dialer gives SyscallConn as the reason", func() bool {
		w.greet()
		return strings.Contains(w.status(dialer).Why, "SyscallConn")
	})
	if got := w.status(dialer); got.Shared || got.SharedBytes != (xensock.Traffic{}) {
		t.Errorf("want TCP: %v", got)
	}
	w.calls(50)
	w.finish()
}

// greet sends, with plain calls, more bytes each way than a join compares.
func (w *twins) greet() {
	for _, s := range sides {
		w.write(s, plainWrite, 100)
		w.readAll(s.other())
	}
}

func (w *twins) wantBothPaths() {
	for _, s := range sides {
		got := w.status(s)
		if min(got.SharedBytes.Sent, got.SharedBytes.Received, got.TCPBytes.Sent, got.TCPBytes.Received) == 0 {
			w.t.Errorf("the %v has not used both paths in both directions", s)
		}
	}
}

// calls makes n random calls that leave the connection open.
func (w *twins) calls(n int) {
	for range n {
		s := pick(w.random, sides)
		w.call(s, mostUnread/2)
	}
	w.clearDeadlines()
}

// call makes one random call, which writes no more than most bytes.
func (w *twins) call(s side, most int) {
	size := someSize(w.random, most)
	switch choice := w.random.IntN(20); {
	case choice < 7 && w.model[s.other()].unread()+size <= mostUnread:
		w.write(s, pick(w.random, writeCalls), size)
	case choice < 13:
		w.read(s, pick(w.random, readCalls), someSize(w.random, 4*mostUnread))
	case choice < 15:
		w.checkIdle(s, choice == 13)
	case choice == 15:
		w.setDeadline(s)
	case choice == 16:
		w.both(s, "Control", func(e *end) string {
			value, err := socketType(e.conn)
			return fmt.Sprint(value, " ", kind(err))
		})
	case choice == 17:
		w.write(s, writeCall{"write in Control", writeInControl}, min(size, 100))
	case choice == 18:
		w.both(s, "empty Write and Read", func(e *end) string {
			return kind(Second(e.Write(nil))) + " " + kind(Second(e.Read(nil)))
		})
	default:
		w.writeTo(s)
	}
}

func (w *twins) checkIdle(s side, peek bool) {
	w.both(s, fmt.Sprint("idle check with peek=", peek), func(e *end) string {
		got, err := idleCheck(e.conn, peek)
		outcome := e.took(got, err)
		if peek {
			e.received -= len(got)
		}
		return outcome
	})
}

func (w *twins) setDeadline(s side) {
	offset := pick(w.random, []time.Duration{-time.Hour, time.Hour, time.Hour, 0})
	var deadline time.Time
	if offset != 0 {
		deadline = time.Now().Add(offset)
	}
	method := pick(w.random, []string{"SetDeadline", "SetReadDeadline", "SetWriteDeadline"})
	w.both(s, fmt.Sprint(method, " ", offset), func(e *end) string {
		if method == "SetWriteDeadline" {
			return kind(e.SetWriteDeadline(deadline))
		}
		e.readDeadline = deadline
		if method == "SetReadDeadline" {
			return kind(e.SetReadDeadline(deadline))
		}
		return kind(e.SetDeadline(deadline))
	})
}

func (w *twins) clearDeadlines() {
	for _, s := range sides {
		w.both(s, "no deadlines", func(e *end) string {
			e.readDeadline = time.Time{}
			return kind(e.SetDeadline(time.Time{}))
		})
	}
}

// A stopper is a buffer that calls stop once it has want bytes.
type stopper struct {
	got  bytes.Buffer
	want int
	stop func()
}

func (s *stopper) Write(p []byte) (int, error) {
	s.got.Write(p)
	if s.got.Len() >= s.want {
		s.stop()
	}
	return len(p), nil
}

// writeTo copies up to the end of the stream, or else until a deadline follows the last byte.
func (w *twins) writeTo(s side) {
	model := w.model[s]
	ends := model.closed || model.peer.writeShut || model.shows(unix.POLLRDHUP)
	w.both(s, "WriteTo", func(e *end) string {
		to := &stopper{want: e.unread(), stop: func() {
			if !ends {
				_ = e.SetReadDeadline(time.Now())
			}
		}}
		defer func() { _ = e.SetReadDeadline(e.readDeadline) }()
		if to.want == 0 {
			to.stop()
		}
		n, err := e.WriteTo(to)
		return fmt.Sprint(e.took(to.got.Bytes(), err), ", counted ", n)
	})
}

// writers returns the sides that may still write.
func (w *twins) writers() []side {
	return slices.DeleteFunc(slices.Clone(sides), func(s side) bool { return w.model[s].writeShut })
}

// join keeps the connection busy until its writers use shared memory. It leaves some bytes
// unread for as long as it can.
func (w *twins) join() {
	Eventually(w.t, "the connection is on shared memory", func() bool {
		shared := true
		for _, s := range w.writers() {
			before := w.status(s).SharedBytes.Sent
			w.write(s, plainWrite, 50)
			shared = shared && w.status(s).SharedBytes.Sent == before+50
		}
		for _, s := range sides {
			if n := w.model[s].unread(); n > 0 {
				w.read(s, plainRead, 50+n/16)
			}
			shared = shared && w.status(s).Shared && w.status(s).SharedBytes.Received > 0
		}
		return shared
	})
}

// leaveUnread puts bytes in shared memory, for a change of path to find there.
func (w *twins) leaveUnread() {
	w.join()
	for _, s := range w.writers() {
		w.write(s, plainWrite, someSize(w.random, 4000))
	}
}

func (w *twins) awaitTCP() {
	Eventually(w.t, "both ends have left shared memory", func() bool { return !w.status(dialer).Shared && !w.status(acceptor).Shared })
}

// grow streams until the writer's ring has become larger.
func (w *twins) grow() {
	w.join()
	s := pick(w.random, w.writers())
	first := min(w.status(s).RingSize, scriptRing-1)
	Eventually(w.t, "the ring has grown", func() bool {
		w.both(s, "a stream", func(e *end) string {
			const size = 300 << 10
			var wrote string
			done := make(chan struct{})
			toRead := e.peer.unread() + size
			go func() {
				defer close(done)
				wrote = e.write(plainWrite, size)
			}()
			read := e.peer.read(plainRead, toRead)
			<-done
			return wrote + ", " + read
		})
		return w.status(s).RingSize > first
	})
}

// overflow writes more than a ring holds to a reader that has paused.
func (w *twins) overflow() {
	s := pick(w.random, w.writers())
	w.readAll(s.other())
	w.join()
	before := w.status(s)
	w.write(s, pick(w.random, []writeCall{plainWrite, {"WriteInPlace", writeInPlace}}), mostUnread+w.random.IntN(4000))
	after := w.status(s)
	if after.SharedBytes.Sent == before.SharedBytes.Sent || after.TCPBytes.Sent == before.TCPBytes.Sent {
		w.t.Fatalf("the write has not taken both paths; before it: %v", before)
	}
}

// fillUp writes until a deadline passes. Exactly the bytes that were counted must then arrive.
func (w *twins) fillUp() {
	w.join()
	s := pick(w.random, w.writers())
	w.both(s, "writes until the deadline, and reads of it all", func(e *end) string {
		err := e.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
		for err == nil {
			var n int
			n, err = e.Write(text(e.sent, 100_000))
			e.sent += n
		}
		readErr := receiveText(e.peer, e.peer.received, e.peer.unread())
		e.peer.received = e.sent
		return kind(err) + " " + kind(readErr)
	})
	w.clearDeadlines()
}

func (w *twins) halfClose() {
	w.leaveUnread()
	w.closeWrite(pick(w.random, sides))
}

func (w *twins) closeWrite(s side) {
	w.both(s, "CloseWrite", func(e *end) string {
		e.writeShut = true
		return kind(e.CloseWrite())
	})
}

func (w *twins) cutLink() {
	w.leaveUnread()
	w.history = append(w.history, "the link is cut")
	if cutLinks(w.listener) == 0 {
		w.t.Fatal("found no link to cut")
	}
	w.calls(30)
	w.awaitWorkingLink()
	// A connection that is half closed may be leaving its lane now, or may have kept it. The
	// next change must know which.
	if len(w.writers()) == 1 {
		w.endLink()
	}
}

// awaitWorkingLink returns once both ends have acted on a cut. Lanes carry on without a link,
// so only the join of another connection shows that.
func (w *twins) awaitWorkingLink() {
	dialled := dial(w.t, w.cfg, w.listener.Addr().String())
	defer dialled.Close()
	accepted := accept(w.t, w.listener)
	defer accepted.Close()
	join(w.t, dialled, accepted)
}

func (w *twins) endLink() {
	w.leaveUnread()
	w.history = append(w.history, "the link ends")
	if endLinks(w.listener) == 0 {
		w.t.Fatal("found no link to end")
	}
	writers := w.writers()
	if len(writers) == 1 {
		w.writeUntilOffLane(writers[0])
	} else {
		w.awaitTCP()
	}
}

// writeUntilOffLane is awaitTCP for a connection with one writer. The other end may as well
// have exited, until a byte on TCP shows otherwise.
func (w *twins) writeUntilOffLane(s side) {
	writeByte := func() xensock.Status {
		w.readAll(s.other())
		w.write(s, plainWrite, 1)
		w.readAll(s.other())
		return w.status(s)
	}
	before := w.status(s)
	Eventually(w.t, "a byte goes over TCP", func() bool { return writeByte().TCPBytes.Sent > before.TCPBytes.Sent })
	// These bytes make the connection busy, so it may have a new lane before it is seen without one.
	before = w.status(s)
	Eventually(w.t, "both ends have left the lane", func() bool {
		after := writeByte()
		rejoined := after.SharedBytes.Sent > before.SharedBytes.Sent
		return rejoined || !after.Shared && !w.status(s.other()).Shared
	})
}

func (w *twins) drain() {
	w.leaveUnread()
	w.history = append(w.history, "the region is drained")
	Check(w.t, grant.DrainRegion(w.cfg.Region, [16]byte{}))
	w.calls(5)
	w.awaitTCP()
	w.calls(20)
	w.history = append(w.history, "the region is resumed")
	Check(w.t, grant.ResumeRegion(w.cfg.Region, [16]byte{}))
	w.join()
}

func (w *twins) idle() {
	w.leaveUnread()
	w.history = append(w.history, "the connection is idle")
	w.awaitTCP()
}

// export moves a few bytes through the result of File.
func (w *twins) export() {
	w.leaveUnread()
	s := pick(w.random, w.writers())
	w.readAll(s) // File refuses to leave bytes from shared memory behind
	w.both(s, "File, and a write to it", func(e *end) string {
		file, err := e.File()
		if err != nil {
			return kind(err)
		}
		defer file.Close()
		return e.write(writeCall{do: func(_ conn, p []byte) (int, error) { return file.Write(p) }}, 100)
	})
	w.awaitTCP()
	if w.model[s.other()].writeShut {
		return
	}
	w.write(s.other(), plainWrite, 100)
	w.both(s, "File, and a read from it", func(e *end) string {
		file, err := e.File()
		if err != nil {
			return kind(err)
		}
		defer file.Close()
		return e.read(readCall{do: func(_ conn, p []byte) (int, error) { return file.Read(p) }}, 100)
	})
}

// finish mixes the calls that end a connection with the others.
func (w *twins) finish() {
	// How much a reset cuts off depends on the kernel's window, unless all has been sent.
	for _, s := range sides {
		for w.model[s].unread() > 0 && (w.model[s].unread() > 16<<10 || w.model[s].peer.holdsBack() || w.tested[s].peer.holdsBack()) {
			w.read(s, plainRead, w.model[s].unread()/2+1)
		}
		if w.random.IntN(3) == 0 {
			w.readAll(s)
		}
	}
	for range 40 {
		s := pick(w.random, sides)
		if w.model[s].closed && w.random.IntN(4) > 0 {
			s = s.other()
		}
		switch w.random.IntN(24) {
		case 0:
			w.closeWrite(s)
		case 1:
			w.both(s, "CloseRead", func(e *end) string { return kind(e.CloseRead()) })
		case 2:
			seconds := pick(w.random, []int{0, 0, -1})
			w.both(s, fmt.Sprint("SetLinger ", seconds), func(e *end) string { return kind(e.SetLinger(seconds)) })
		case 3, 4:
			w.both(s, "Close", func(e *end) string {
				e.closed = true
				return kind(e.Close())
			})
		default:
			w.call(s, 200)
		}
	}
}
