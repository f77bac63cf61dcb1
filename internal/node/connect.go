package node

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// errRejected is a refusal by ICMP, which may pass. A dead process's kernel refuses with a reset.
var errRejected = errors.New("a firewall rejects the call")

// connect dials an address, and gives ECONNREFUSED only for a reset.
func connect(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	// A dial that fails closes its socket, so this keeps a copy to ask afterwards.
	var witness witness
	defer witness.close()
	watched := dialer
	watched.Control = func(network, address string, raw syscall.RawConn) error {
		return errors.Join(dialer.Control(network, address, raw), raw.Control(witness.copy))
	}
	var conn net.Conn
	err := retryShortage(ctx, func() (err error) {
		conn, err = watched.DialContext(ctx, "tcp", addr.String())
		return err
	})
	if errors.Is(err, syscall.ECONNREFUSED) && witness.sawNoPacket() {
		return nil, errRejected
	}
	return conn, err
}

// A witness is a second descriptor of a socket, if one was to be had.
type witness struct {
	fd   int
	held bool
}

func (w *witness) copy(original uintptr) {
	w.close()
	fd, err := unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0)
	*w = witness{fd, err == nil}
}

func (w *witness) sawNoPacket() bool {
	if !w.held {
		return false
	}
	info, err := unix.GetsockoptTCPInfo(w.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.Segs_in == 0
}

func (w *witness) close() {
	if w.held {
		unix.Close(w.fd)
		w.held = false
	}
}
