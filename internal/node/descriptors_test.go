package node_test

import (
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	. "github.com/xensock/xensock/internal/testkit/linktest"

	. "github.com/xensock/xensock/internal/testkit"
)

// A starvedListener has no descriptor for a connection, not even the spare's, until it is fed.
type starvedListener struct {
	*net.TCPListener
	fed atomic.Bool
}

func (l *starvedListener) Accept() (net.Conn, error) {
	if !l.fed.Load() {
		return nil, syscall.EMFILE
	}
	return l.TCPListener.Accept()
}

func TestAcceptorSaysWhyACallerWaitsAndThenCarriesOn(t *testing.T) {
	t.Parallel()
	starved := new(starvedListener)
	a := NewEnd(t, 0, Local)
	b := NewEnd(t, 1, Local, func(cfg *Setup) {
		starved.TCPListener = cfg.Listeners[0].(*net.TCPListener)
		cfg.Listeners[0] = starved
	})
	ctx := Bounded(t)
	send := func() error { return SendAll(ctx, a.To(b), []int{5}) }
	feed := func() error {
		defer starved.fed.Store(true)
		select {
		case line := <-b.Warnings:
			if !strings.Contains(line, "ulimit -n") {
				return errors.New("no cure in: " + line)
			}
			return nil
		case <-ctx.Done():
			return errors.New("no warning")
		}
	}
	Check(t, Together(send, feed), RecvAll(ctx, b.To(a), []int{5}))
}
