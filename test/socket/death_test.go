package socket

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestDataOutlivesItsWriter(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		for _, size := range []int{0, 1000, 3 << 20} {
			c := w.dial(t, w.start(t, order{Role: writeExit, Size: size}).address)
			// Unread bytes at the other end must not turn its close into a reset.
			_, _ = c.Write([]byte("unread"))
			if size < 1<<20 {
				Eventually(t, "the peer has closed", func() bool { return Second(c.Write([]byte{1})) != nil })
			}
			if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, pattern(size)) {
				t.Fatalf("read %d of %d bytes, and %v", len(got), size, err)
			}
			Check(t, w.checkPath(c))
		}
	})
}

func TestAKilledPeerIsAnError(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		w.PeerTimeout = -1
		p := w.start(t, order{Role: writeStay, Size: 1000})
		c, idle := w.dial(t, p.address), w.dial(t, p.address)
		first := make([]byte, 1)
		Check(t, Second(c.Read(first)), Second(io.ReadFull(idle, make([]byte, 1000))))
		blocked := make(chan error)
		go func() { blocked <- Second(c.Write(pattern(16 << 20))) }()
		go func() { blocked <- Second(idle.Read(make([]byte, 1))) }()
		time.Sleep(50 * time.Millisecond)
		p.signal(syscall.SIGKILL)
		expect(t, <-blocked, syscall.ECONNRESET, "the peer is gone")
		expect(t, <-blocked, syscall.ECONNRESET, "the peer is gone")
		rest, err := io.ReadAll(c)
		expect(t, err, syscall.ECONNRESET)
		if errors.Is(err, io.EOF) || !bytes.Equal(append(first, rest...), pattern(1000)) {
			t.Errorf("read %d more bytes, and %v", len(rest), err)
		}
		Check(t, w.checkPath(c), idle.Close())
		expect(t, Second(w.tryDial(p.address)), syscall.ECONNREFUSED)
	})
}

func TestAStoppedPeer(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		p := w.start(t, order{Role: echo})
		c, little, much := w.dial(t, p.address), w.dial(t, p.address), w.dial(t, p.address)
		Check(t, ping(c, 1), ping(little, 1), ping(much, 1))
		p.signal(syscall.SIGSTOP)
		Check(t, Second(c.Write([]byte("late"))), Second(little.Write([]byte{1})), little.Close())
		// Close returns, and owns up if exiting now could lose bytes.
		fillUp(t, much)
		if err := much.Close(); w.TCPOnly {
			expect(t, err, os.ErrDeadlineExceeded, "not confirmed")
		} else {
			Check(t, err)
		}
		p.signal(syscall.SIGCONT)
		Check(t, c.CloseWrite())
		if got, err := io.ReadAll(c); err != nil || string(got) != "late" {
			t.Errorf("%q, %v", got, err)
		}
	})
}

func TestCloseOwnsUpToBytesThatNeverArrived(t *testing.T) {
	t.Parallel()
	w := newWorld("tcp", 0, "")
	p := w.start(t, order{Role: echo})
	arrived, before, during := w.dial(t, p.address), w.dial(t, p.address), w.dial(t, p.address)
	Check(t, ping(arrived, 1000), ping(before, 1), ping(during, 1))
	p.signal(syscall.SIGSTOP)
	fillUp(t, before)
	fillUp(t, during)
	time.AfterFunc(100*time.Millisecond, func() { p.signal(syscall.SIGKILL) })
	expect(t, during.Close(), syscall.ECONNRESET, "the peer is gone")
	Check(t, before.SetDeadline(time.Now().Add(hang)))
	expect(t, Second(io.ReadAll(before)), syscall.ECONNRESET)
	expect(t, before.Close(), syscall.ECONNRESET, "the peer is gone")
	expect(t, Second(io.ReadAll(arrived)), syscall.ECONNRESET)
	Check(t, arrived.Close())
}

func TestDataOutlivesItsWriterForAStoppedReader(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		reader := w.start(t, order{Role: relay, MarkEnd: true})
		c := w.dial(t, reader.address)
		Check(t, Second(c.Read(make([]byte, 1))))
		writer := w.start(t, order{Role: callWriteExit, Size: 5000, Callee: reader.address})
		control := w.dial(t, writer.address)
		Check(t, Second(control.Read(make([]byte, 1))))
		reader.signal(syscall.SIGSTOP)
		Check(t, Second(control.Write([]byte{1})))
		expect(t, Second(control.Read(make([]byte, 1))), syscall.ECONNRESET)
		reader.signal(syscall.SIGCONT)
		if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, append(pattern(5000), cleanEnd...)) {
			t.Errorf("read %d bytes, and %v", len(got), err)
		}
	})
}

// flood writes until there is no room, and closes.
func flood(c *xensock.Conn) {
	_ = c.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	_, _ = c.Write(pattern(16 << 20))
	c.Close()
}

func TestAWriteFromReadInPlaceSeesTheEnd(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		p := w.start(t, order{Role: writeStay, Size: 1})
		orphan := w.dial(t, p.address)
		a, b := w.pair(t)
		Check(t, Second(b.Write([]byte{1})))
		// This peer's own ring wants to grow too, so it is in a round when it closes.
		flooded, flooder := w.pair(t)
		Check(t, Second(flooder.Write([]byte{1})))
		for _, end := range []struct {
			c     *xensock.Conn
			cause func()
			want  error
		}{{a, func() { b.Close() }, syscall.EPIPE}, {flooded, func() { flood(flooder) }, syscall.EPIPE}, {orphan, func() { p.signal(syscall.SIGKILL) }, syscall.ECONNRESET}} {
			var err error
			caused := make(chan struct{})
			Check(t, Second(end.c.ReadInPlace(func([]byte) int {
				// By then the ring has asked to grow, and that round waits for this call.
				data := pattern(16 << 20)
				time.AfterFunc(100*time.Millisecond, func() { defer close(caused); end.cause() })
				_, err = end.c.Write(data)
				return 1
			})))
			<-caused
			expect(t, err, end.want)
		}
	})
}
