package neighbour

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	// A greeting is the first thing that each end of a call sends: the magic, and then
	// the version in one byte.
	magic    = "xsneigh"
	version  = 2
	greeting = magic + string(rune(version))

	// handshakeTimeout is long because a guest may be emulated, or short of processor time.
	handshakeTimeout = 10 * time.Second
)

// ErrVersion means that the neighbour runs a release with another protocol for calls.
var ErrVersion = errors.New("the neighbour's release of xensock does not match")

var errStranger = errors.New("the program that answered is not xensock")

func readGreeting(r io.Reader) error {
	var got [len(greeting)]byte
	_, err := io.ReadFull(r, got[:])
	if err != nil {
		return err
	}
	if string(got[:len(magic)]) != magic {
		return errStranger
	}
	theirs := got[len(magic)]
	if theirs != version {
		return fmt.Errorf("%w: its calls have version %d, and this process's have version %d (build both programs with the same release)", ErrVersion, theirs, version)
	}
	return nil
}

// A stream is a net.Conn, or an *os.File that is a socket.
type stream interface {
	io.ReadCloser
	SetDeadline(time.Time) error
}

// interruptible runs a handshake on conn, and makes it fail when ctx ends. If it
// succeeds, conn is left without a deadline.
func interruptible(ctx context.Context, conn stream, handshake func() error) error {
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Unix(1, 0)) // It fails only if conn is closed already.
	})
	err := handshake()
	inTime := stop()
	if !inTime {
		return context.Cause(ctx)
	}
	return err
}
