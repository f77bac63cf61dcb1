package socket

import (
	"errors"
	"io"
	"net"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

func TestCountIsExactAfterARawReadDuringItsRefresh(t *testing.T) {
	l := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer l.Close()
	c := &Conn{tcp: Must(net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)))}
	defer c.tcp.Close()
	r := &c.reader
	r.init(c)
	r.inTCP = true
	r.stale.Store(true)
	exact := make(chan bool, 1)
	go func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.refreshCount()
		exact <- !r.stale.Load()
	}()
	// This plays the program's calls, all of which come before the refresh gets the lock back.
	for _, rawRead := range []bool{true, false} {
		Eventually(t, "a count is wanted", func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			if !r.countWanted {
				return len(exact) > 0
			}
			r.recount()
			r.stale.Store(rawRead)
			return true
		})
	}
	if !<-exact {
		t.Error("a call is in TCP with a stale count")
	}
}

// A read of TCP runs without the reader's lock, so the segments may be discarded during it.
func TestTCPReadGivesNothingOnceSegmentsAreDiscarded(t *testing.T) {
	l := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer l.Close()
	tcp := Must(net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)))
	defer tcp.Close()
	for cause, discard := range map[error]func(*Conn){
		net.ErrClosed: func(c *Conn) {
			c.state.Or(closed)
			c.reader.close()
		},
		ringbuf.ErrReplaced: func(c *Conn) {
			c.failure.Store(&ringbuf.ErrReplaced)
			c.state.Or(failed | untrusted)
		},
	} {
		for arrived, end := range []error{io.EOF, nil} {
			c := &Conn{tcp: tcp}
			r := &c.reader
			r.init(c)
			r.attached = true
			discard(c)
			if n, err := r.leaveTCP(arrived, end); n != 0 || !errors.Is(err, cause) {
				t.Errorf("got %d bytes and %v; want %v", n, err, cause)
			}
		}
	}
}
