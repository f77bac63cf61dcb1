package grant

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

var errHungUp = errors.New("the offering process hung up without an answer")

// fetchFD asks the fdServer called name for a descriptor. It waits for as long
// as that process lives, or until ctx ends.
func fetchFD(ctx context.Context, name, offer token, size int) (int, error) {
	request := binary.LittleEndian.AppendUint64(offer[:], uint64(size))
	for hangUps := 0; ; {
		fd, err := askOnce(ctx, name, request)
		switch {
		case err == nil:
			return fd, nil
		case ctx.Err() != nil:
			return -1, errClosed
		case errors.Is(err, unix.ECONNREFUSED):
			return -1, explain(err, "the offering process has ended, has closed its back end, or has run out of descriptors")
		case errors.Is(err, unix.EAGAIN): // alive, with a full backlog
		case errors.Is(err, errHungUp) && hangUps < maxRetries: // dead or crowded: the next call tells
			hangUps++
		default:
			return -1, err
		}
		if !syncx.Sleep(ctx, retryPause) {
			return -1, errClosed
		}
	}
}

func askOnce(ctx context.Context, name token, request []byte) (int, error) {
	conn, err := net.DialUnix("unix", nil, socketAddress(name))
	if err != nil {
		return -1, fmt.Errorf("cannot call the offering process: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if _, err := conn.Write(request); err != nil {
		return -1, errHungUp
	}
	control := make([]byte, unix.CmsgSpace(4))
	n, controlSize, flags, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil || n == 0 {
		return -1, errHungUp
	}
	fds := receivedFDs(control[:controlSize])
	if len(fds) == 1 {
		forkmark.Set(fds[0])
		// The server hangs up once it has closed its own copy.
		_, _ = io.CopyN(io.Discard, conn, 1)
		return fds[0], nil
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	if len(fds) == 0 && flags&unix.MSG_CTRUNC != 0 {
		return -1, withheldError()
	}
	return -1, errStale
}

// withheldError is for a descriptor that the kernel did not pass on. It gives no
// reason, so this tries whether the process can have another descriptor at all.
func withheldError() error {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		unix.Close(fd)
		return errors.New("cannot receive the offer's descriptor: a security policy forbids it, or descriptors ran out for a moment")
	}
	var cure string
	if errors.Is(err, unix.EMFILE) {
		cure = "raise ulimit -n"
	}
	return withCure(fmt.Errorf("cannot receive the offer's descriptor: %w", err), cure)
}

func receivedFDs(control []byte) []int {
	// The kernel wrote these messages, so they parse.
	messages, _ := unix.ParseSocketControlMessage(control)
	var all []int
	for i := range messages {
		if fds, err := unix.ParseUnixRights(&messages[i]); err == nil {
			all = append(all, fds...)
		}
	}
	return all
}
