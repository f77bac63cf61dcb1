package listen

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/forkmark"
)

// A Reservation keeps a process's ports from other processes while it does not listen.
// Calls to those ports are refused meanwhile. The zero Reservation has no ports.
type Reservation struct {
	addrs   []netip.AddrPort
	sockets []int // They are bound, but do not listen.
}

// Reserve takes the addresses of listeners that have just been closed.
func Reserve(addrs []netip.AddrPort) Reservation {
	r := Reservation{addrs: addrs}
	for _, addr := range addrs {
		// A port that cannot be held may still be free when it is next wanted.
		socket, err := hold(addr)
		if err == nil {
			r.sockets = append(r.sockets, socket)
		}
	}
	return r
}

// release frees the ports, but remembers their numbers.
func (r *Reservation) release() {
	for _, socket := range r.sockets {
		unix.Close(socket)
	}
	r.sockets = nil
}

// hold returns a socket that is bound to addr.
func hold(addr netip.AddrPort) (int, error) {
	family, name := sockaddr(addr)
	socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	forkmark.Set(socket)
	err = bindAlone(socket, name)
	if err != nil {
		unix.Close(socket)
		return 0, err
	}
	return socket, nil
}

// bindAlone needs SO_REUSEADDR to get past the port's closed connections. It then clears
// the option, which would let another process bind the port too.
func bindAlone(socket int, name unix.Sockaddr) error {
	err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if err != nil {
		return err
	}
	err = unix.Bind(socket, name)
	if err != nil {
		return err
	}
	return unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
}

func sockaddr(addr netip.AddrPort) (family int, name unix.Sockaddr) {
	if addr.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: int(addr.Port()), Addr: addr.Addr().As16()}
}
