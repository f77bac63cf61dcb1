package link

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A channel is a link's control channel: a reliable stream that ends when the
// peer dies. No method waits; read and write return 0 instead.
type channel interface {
	// fd is readable or writable when the channel is.
	fd() int
	read(p []byte) (int, error)
	write(parts [][]byte) (int, error)
	// silence is the time since the peer's guest last gave a sign of life.
	silence() time.Duration
	close()
}

// A tcpChannel is a non-blocking socket.
type tcpChannel int

// newTCPChannel takes over the socket of conn, which the caller still closes.
func newTCPChannel(conn net.Conn) (channel, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("%T is not a socket", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return nil, fmt.Errorf("%w (raise \"ulimit -n\": each peer takes a descriptor)", err)
	}
	// The link decides when a silent peer is dead, not the kernel.
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, math.MaxInt32))
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("setsockopt: %w", err)
	}
	return tcpChannel(fd), nil
}

func (c tcpChannel) fd() int { return int(c) }

func (c tcpChannel) read(p []byte) (int, error) {
	n, err := unix.Read(int(c), p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return unlessBlocked(n, err)
}

func (c tcpChannel) write(parts [][]byte) (int, error) {
	return unlessBlocked(unix.SendmsgBuffers(int(c), parts, nil, nil, unix.MSG_NOSIGNAL))
}

func unlessBlocked(n int, err error) (int, error) {
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return 0, nil
	}
	return max(n, 0), err
}

// silence counts the kernel's acknowledgements as signs of life, so a process
// that is stopped in a debugger is not taken for a dead guest.
func (c tcpChannel) silence() time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(c), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return math.MaxInt64
	}
	// A stopped process's window closes, and is then probed ever more rarely.
	// Only probes that go unanswered mean anything.
	if info.Unacked == 0 && info.Notsent_bytes > 0 && info.Probes < 2 {
		return 0
	}
	return time.Duration(min(info.Last_data_recv, info.Last_ack_recv)) * time.Millisecond
}

func (c tcpChannel) close() { unix.Close(int(c)) }
