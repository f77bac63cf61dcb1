package relay

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// control makes a net.Dialer's Control of steps.
func control(steps ...func(fd int) error) func(_, _ string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) (err error) {
		controlErr := c.Control(func(fd uintptr) {
			for _, step := range steps {
				err = errors.Join(err, step(int(fd)))
			}
		})
		return errors.Join(controlErr, err)
	}
}

// portAtConnect lets a bound socket share its port, as one that is not bound can.
func portAtConnect(fd int) error {
	return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
}

// resetAtClose keeps a relay's death from looking like the end of the data.
func resetAtClose(fd int) error {
	return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

// bindFreely allows an address that no interface has. IP_FREEBIND would too, but
// could not send a killed relay's reset once the address's route has gone.
func bindFreely(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1) }
