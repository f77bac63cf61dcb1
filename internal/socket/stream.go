package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/neighbour"
)

// A stream is what a wire needs of a connection.
type stream interface {
	io.ReadWriteCloser
	// tryWrite writes what it can without waiting, and a lack of room is no error. It is for
	// one goroutine at a time.
	tryWrite(p []byte) (int, error)
}

// newStream takes over a link's connection.
func newStream(conn neighbour.Conn) stream {
	raw, _ := conn.SyscallConn() // it fails only for a nil connection
	plain := plainStream{conn, newAttempt(raw, func(fd uintptr) int { return int(fd) })}
	if _, isUnix := conn.(*net.UnixConn); !isUnix {
		return plain
	}
	quiet, err := newQuietStream(raw)
	if err != nil {
		return plain // which is slower, but needs no further descriptor
	}
	conn.Close()
	return quiet
}

type plainStream struct {
	net.Conn
	*attempt
}

// An attempt is a write that neither waits nor allocates.
type attempt struct {
	raw   syscall.RawConn
	write func(uintptr)
	bytes []byte
	n     int
	err   error
}

// newAttempt takes a function that gives the socket's descriptor, from that of raw.
func newAttempt(raw syscall.RawConn, socket func(uintptr) int) *attempt {
	a := &attempt{raw: raw}
	a.write = func(fd uintptr) { a.n, a.err = unix.Write(socket(fd), a.bytes) }
	return a
}

func (a *attempt) tryWrite(p []byte) (int, error) {
	a.bytes, a.n, a.err = p, 0, net.ErrClosed
	_ = a.raw.Control(a.write)
	a.bytes = nil
	if a.err == nil || errors.Is(a.err, unix.EAGAIN) {
		return max(a.n, 0), nil
	}
	return 0, os.NewSyscallError("write", a.err)
}

// A quietStream is a Unix socket that Go's poller watches only for input. That poller also
// asks about room to write, which a Unix socket announces each time that its peer reads.
// So each wake-up that a process sent would come back to wake the process itself.
type quietStream struct {
	fd     int      // may be used only within a call of raw
	epoll  *os.File // watches fd, and is what Go's poller sees
	raw    syscall.RawConn
	closed sync.Once
	writes *attempt

	// These let Read run without allocating.
	tryRead func(uintptr) bool
	buffer  []byte
	n       int
	err     error
}

func newQuietStream(from syscall.RawConn) (*quietStream, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	s := &quietStream{fd: -1}
	_ = from.Control(func(fd uintptr) { s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	err = errors.Join(err, unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN}), unix.SetNonblock(epoll, true))
	s.epoll = os.NewFile(uintptr(epoll), "link")
	// Only a file that Go's poller has taken has deadlines.
	err = errors.Join(err, s.epoll.SetReadDeadline(time.Time{}))
	if err != nil {
		s.Close()
		return nil, err
	}
	s.raw, _ = s.epoll.SyscallConn()
	s.writes = newAttempt(s.raw, func(uintptr) int { return s.fd })
	s.tryRead = func(uintptr) bool {
		s.n, s.err = unix.Read(s.fd, s.buffer)
		return s.err != unix.EAGAIN //nolint:errorlint // never wrapped
	}
	return s, nil
}

// Read is for one goroutine at a time.
func (s *quietStream) Read(p []byte) (int, error) {
	s.buffer = p
	switch err := s.raw.Read(s.tryRead); {
	case err != nil:
		return 0, err
	case s.err != nil:
		return 0, os.NewSyscallError("read", s.err)
	case s.n == 0:
		return 0, io.EOF
	}
	return s.n, nil
}

// fullPause is the wait for room, which runs out only if the peer has stopped reading.
const fullPause = 10 * time.Millisecond

func (s *quietStream) tryWrite(p []byte) (int, error) { return s.writes.tryWrite(p) }

// Write must not overlap tryWrite.
func (s *quietStream) Write(p []byte) (written int, _ error) {
	for written < len(p) {
		n, err := s.tryWrite(p[written:])
		written += n
		if err != nil {
			return written, err
		}
		if n == 0 {
			time.Sleep(fullPause)
		}
	}
	return written, nil
}

func (s *quietStream) Close() error {
	s.closed.Do(func() {
		s.epoll.Close() // waits for the calls of raw
		unix.Close(s.fd)
	})
	return nil
}
