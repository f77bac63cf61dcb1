package link

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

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
	a := newEnd(t, 0, local)
	b := newEnd(t, 1, local, func(cfg *Config) {
		starved.TCPListener = cfg.Listeners[0].(*net.TCPListener)
		cfg.Listeners[0] = starved
	})
	ctx := bounded(t)
	send := func() error { return sendAll(ctx, a.to(b), []int{5}) }
	feed := func() error {
		defer starved.fed.Store(true)
		select {
		case line := <-b.warnings:
			if !strings.Contains(line, "ulimit -n") {
				return errors.New("no cure in: " + line)
			}
			return nil
		case <-ctx.Done():
			return errors.New("no warning")
		}
	}
	Check(t, Together(send, feed), recvAll(ctx, b.to(a), []int{5}))
}

func TestOnlyAShortageIsTriedAgain(t *testing.T) {
	results := []error{syscall.EMFILE, syscall.ECONNREFUSED, nil}
	err := outlastShortage(context.Background(), func() error {
		next := results[0]
		results = results[1:]
		return next
	})
	if !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}
