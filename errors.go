package xensock

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/stream"
)

// explained is an error that matches its causes without repeating their words.
type explained struct {
	text   string
	causes []error
}

func (e explained) Error() string   { return e.text }
func (e explained) Unwrap() []error { return e.causes }

// Timeout is what net.OpError asks.
func (e explained) Timeout() bool {
	return errors.Is(e, os.ErrDeadlineExceeded) || errors.Is(e, syscall.ETIMEDOUT)
}

// opError wraps an error of Dial, Listen or Accept, unless package net has.
func opError(op, network string, addr net.Addr, err error) error {
	if _, done := err.(*net.OpError); done { //nolint:errorlint // only the outermost counts
		return err
	}
	return &net.OpError{Op: op, Net: network, Addr: addr, Err: advice.Explain(err)}
}

// opError gives a stream's error the form that a TCP connection's would have.
func (c *Conn) opError(op string, err error) error {
	switch {
	case err == io.EOF: //nolint:errorlint // only a bare one is the stream's end
		return err
	case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded):
	case errors.Is(err, stream.ErrWriteClosed):
		err = explained{err.Error(), []error{syscall.EPIPE}}
	case errors.Is(err, link.ErrClosed):
		err = explained{"the peer has closed the connection", []error{syscall.EPIPE}}
	case errors.Is(err, link.ErrTimeout):
		err = explained{err.Error(), []error{syscall.ETIMEDOUT}}
	default:
		err = explained{err.Error(), []error{err, syscall.ECONNRESET}}
	}
	return &net.OpError{Op: op, Net: c.local.Network(), Source: c.local, Addr: c.remote, Err: err}
}
