package control

import (
	"fmt"
	"math"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A socket is a non-blocking TCP socket. It has every method of a Channel but Watch and Close.
type socket int

// socketOf returns the socket of conn, which still owns it.
func socketOf(conn net.Conn) (socket, error) {
	c, ok := conn.(syscall.Conn)
	if !ok {
		return 0, fmt.Errorf("%T is not a socket", conn)
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	if err := raw.Control(func(original uintptr) { fd = int(original) }); err != nil {
		return 0, err
	}
	return socket(fd), nil
}

// neverTimeOut leaves it to the link, and not the kernel, to decide when a silent peer is dead.
func (s socket) neverTimeOut() {
	// Any TCP socket takes both options.
	_ = unix.SetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
	_ = unix.SetsockoptInt(int(s), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, math.MaxInt32)
}

// Silence counts the kernel's acknowledgements as signs of life, so a process
// that is stopped in a debugger is not taken for a dead guest.
func (s socket) Silence() time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO)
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

// stalled reports whether a packet has been lost several times in a row.
func (s socket) stalled() bool {
	const hopeless = 3 // timeouts, which take 1.4 s on a fast network
	info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && max(info.Retransmits, info.Probes) >= hopeless
}

// resetOnClose keeps the kernel from going on sending to a peer that never answers.
func (s socket) resetOnClose() {
	_ = unix.SetsockoptLinger(int(s), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // any socket takes it
}

func (socket) Lag() time.Duration { return 0 }
