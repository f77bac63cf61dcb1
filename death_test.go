package xensock_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestDataOutlivesItsWriter(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		for _, size := range []int{0, 1000, 3 << 20} {
			c := w.dial(t, w.start(t, order{Role: writeExit, Size: size}).address)
			// Unread bytes at the other end must not turn its close into a reset.
			_, _ = c.Write([]byte("unread"))
			if size < 1<<20 {
				eventually(t, "the peer has closed", func() bool { return second(c.Write([]byte{1})) != nil })
			}
			if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, pattern(size)) {
				t.Fatalf("read %d of %d bytes, and %v", len(got), size, err)
			}
			check(t, w.checkPath(c))
		}
	})
}

func TestAKilledPeerIsAnError(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		w.PeerTimeout = -1
		p := w.start(t, order{Role: writeStay, Size: 1000})
		c, idle := w.dial(t, p.address), w.dial(t, p.address)
		first := make([]byte, 1)
		check(t, second(c.Read(first)), second(io.ReadFull(idle, make([]byte, 1000))))
		blocked := make(chan error)
		go func() { blocked <- second(c.Write(pattern(16 << 20))) }()
		go func() { blocked <- second(idle.Read(make([]byte, 1))) }()
		time.Sleep(50 * time.Millisecond)
		p.signal(syscall.SIGKILL)
		expect(t, <-blocked, syscall.ECONNRESET, "the peer is gone")
		expect(t, <-blocked, syscall.ECONNRESET, "the peer is gone")
		rest, err := io.ReadAll(c)
		if expect(t, err, syscall.ECONNRESET); errors.Is(err, io.EOF) || !bytes.Equal(append(first, rest...), pattern(1000)) {
			t.Errorf("read %d more bytes, and %v", len(rest), err)
		}
		check(t, w.checkPath(c), c.Close())
		expect(t, second(w.tryDial(p.address)), syscall.ECONNREFUSED)
	})
}

func TestAStoppedPeer(t *testing.T) {
	everywhere(t, func(t *testing.T, w world) {
		t.Parallel()
		p := w.start(t, order{Role: echo})
		c, closing := w.dial(t, p.address), w.dial(t, p.address)
		check(t, ping(c, 1), ping(closing, 1))
		p.signal(syscall.SIGSTOP)
		check(t, second(c.Write([]byte("late"))), second(closing.Write([]byte{1})))
		// Close returns, and owns up if exiting now could lose bytes.
		if err := closing.Close(); w.TCPOnly {
			expect(t, err, os.ErrDeadlineExceeded, "not confirmed")
		} else {
			check(t, err)
		}
		p.signal(syscall.SIGCONT)
		check(t, c.CloseWrite())
		if got, err := io.ReadAll(c); err != nil || string(got) != "late" {
			t.Errorf("%q, %v", got, err)
		}
	})
}
