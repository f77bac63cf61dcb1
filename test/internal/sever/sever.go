// Package sever cuts the connections of a process that the test has started, as a
// firewall or a faulty network would. The process takes no part in that.
package sever

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Process is a descendant of this one. Its ID may pass to another process without harm.
type Process struct {
	pid, pidfd int
}

// Open takes hold of a process, which must still be running.
func Open(pid int) (*Process, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("pidfd_open of process %d: %w", pid, err)
	}
	return &Process{pid, pidfd}, nil
}

// Close leaves the process running.
func (p *Process) Close() { unix.Close(p.pidfd) }

// Signal sends a signal.
func (p *Process) Signal(signal unix.Signal) error {
	return unix.PidfdSendSignal(p.pidfd, signal, nil, 0)
}

// Visit calls visit for each of the process's sockets, of which a dead process has none.
// The Socket is valid only during the call, because it keeps the process's Close from taking effect.
func (p *Process) Visit(visit func(Socket)) error {
	dir := fmt.Sprintf("/proc/%d/fd/", p.pid)
	entries, _ := os.ReadDir(dir) // this fails once the process has ended
	for _, entry := range entries {
		target, _ := os.Readlink(dir + entry.Name())
		if !strings.HasPrefix(target, "socket:") {
			continue
		}
		number, _ := strconv.Atoi(entry.Name())
		fd, err := unix.PidfdGetfd(p.pidfd, number, 0)
		if errors.Is(err, unix.EBADF) || errors.Is(err, unix.ESRCH) {
			continue
		} else if err != nil {
			return fmt.Errorf("pidfd_getfd from process %d: %w (these tests need leave to trace their own children)", p.pid, err)
		}
		visit(Socket(fd))
		unix.Close(fd)
	}
	return nil
}

// A Socket is the descriptor of a socket.
type Socket int

func (s Socket) state() uint8 {
	info, err := unix.GetsockoptTCPInfo(int(s), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return unix.BPF_TCP_CLOSE
	}
	return info.State
}

// Listens reports whether the socket is a TCP listener.
func (s Socket) Listens() bool { return s.state() == unix.BPF_TCP_LISTEN }

// Established reports whether the socket has a TCP connection that neither end has begun to close.
func (s Socket) Established() bool { return s.state() == unix.BPF_TCP_ESTABLISHED }

// ServesRanks reports whether two ranks have proved themselves on the connection. It knows
// that by the option with which a link then takes the kernel's timeout away.
func (s Socket) ServesRanks() bool {
	timeout, _ := unix.GetsockoptInt(int(s), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)
	return timeout == math.MaxInt32
}

// ServesSockets reports whether the socket is the Unix connection that links the processes of two sockets.
func (s Socket) ServesSockets() bool {
	remote, err := unix.Getpeername(int(s))
	if err != nil {
		return false
	}
	local, _ := unix.Getsockname(int(s))
	return isNeighbourName(local) || isNeighbourName(remote)
}

func isNeighbourName(address unix.Sockaddr) bool {
	a, ok := address.(*unix.SockaddrUnix)
	return ok && strings.HasPrefix(a.Name, "@xensock-neighbour-")
}

// A Flow is the two addresses of a connection, as one of its ends sees them.
type Flow struct {
	Local, Remote netip.AddrPort
}

// Flow leaves out an address that the socket does not have.
func (s Socket) Flow() Flow {
	local, _ := unix.Getsockname(int(s))
	remote, _ := unix.Getpeername(int(s))
	return Flow{addrPort(local), addrPort(remote)}
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}

// FIN sends the other end a FIN that the process has not asked for.
func (s Socket) FIN() error { return unix.Shutdown(int(s), unix.SHUT_WR) }

// HangUp ends both directions. It is what a Unix socket has in place of Reset.
func (s Socket) HangUp() error { return unix.Shutdown(int(s), unix.SHUT_RDWR) }

// Silence has the kernel drop the packets that come to the socket, before TCP has seen them.
func (s Socket) Silence() error {
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	return unix.SetsockoptSockFprog(int(s), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
}
