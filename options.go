package xensock

import (
	"net"
	"runtime"
	"time"
)

// setOption sets an option of the TCP socket. The vm network has none, and ignores it.
func setOption[T any](c *Conn, set func(*net.TCPConn, T) error, value T) error {
	defer runtime.KeepAlive(c)
	if carrier, ok := c.carrier.(tcpConn); ok {
		return carrier.WithOptions(func() error { return set(carrier.TCP(), value) })
	}
	return nil
}

// SetKeepAlive is that of [net.TCPConn]. Like the other options, it applies to the TCP
// socket, which stays open on any path, and has no effect on the vm network.
func (c *Conn) SetKeepAlive(on bool) error { return setOption(c, (*net.TCPConn).SetKeepAlive, on) }

// SetKeepAliveConfig is that of [net.TCPConn].
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return setOption(c, (*net.TCPConn).SetKeepAliveConfig, config)
}

// SetKeepAlivePeriod is that of [net.TCPConn].
func (c *Conn) SetKeepAlivePeriod(d time.Duration) error {
	return setOption(c, (*net.TCPConn).SetKeepAlivePeriod, d)
}

// SetLinger is that of [net.TCPConn].
func (c *Conn) SetLinger(seconds int) error { return setOption(c, (*net.TCPConn).SetLinger, seconds) }

// SetNoDelay is that of [net.TCPConn]. Shared memory never delays.
func (c *Conn) SetNoDelay(on bool) error { return setOption(c, (*net.TCPConn).SetNoDelay, on) }

// SetReadBuffer is that of [net.TCPConn]. The peer's ring comes on top.
func (c *Conn) SetReadBuffer(bytes int) error {
	return setOption(c, (*net.TCPConn).SetReadBuffer, bytes)
}

// SetWriteBuffer is that of [net.TCPConn]. This end's ring comes on top.
func (c *Conn) SetWriteBuffer(bytes int) error {
	return setOption(c, (*net.TCPConn).SetWriteBuffer, bytes)
}

// MultipathTCP is that of [net.TCPConn]. Such a connection never moves to shared memory.
func (c *Conn) MultipathTCP() (bool, error) {
	defer runtime.KeepAlive(c)
	if carrier, ok := c.carrier.(tcpConn); ok {
		return carrier.TCP().MultipathTCP()
	}
	return false, nil
}
