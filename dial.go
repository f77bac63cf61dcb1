package xensock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// A Dialer is Dial with options.
type Dialer struct {
	Config
	// Net makes the TCP connection. Its Timeout and Deadline cover the whole dial,
	// on any network.
	Net net.Dialer
}

// Dial is DialContext with no context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext returns a [*Conn] whose path has been chosen. Once it has
// returned, ctx has no effect on the connection.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.Net.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Net.Timeout)
		defer cancel()
	}
	if !d.Net.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Net.Deadline)
		defer cancel()
	}
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, opError("dial", network, nil, err)
	}
	return conn, nil
}

func (d *Dialer) dial(ctx context.Context, network, address string) (*Conn, error) {
	cfg, e, err := prepare(d.Config, network)
	if err != nil {
		return nil, err
	}
	var c rawConn
	if network == vmNetwork {
		c, err = dialVM(ctx, e, address, cfg.HandshakeTimeout)
	} else {
		c, err = dialTCP(ctx, &d.Net, network, address)
	}
	if err != nil {
		e.Release()
		return nil, err
	}
	ctx, cancel := syncx.WithPeerTimeout(ctx, cfg.HandshakeTimeout, noHandshake(network, cfg.HandshakeTimeout))
	defer cancel()
	s, err := c.Dial(ctx, &e.Config)
	conn, err := c.finish(s, err)
	if network != vmNetwork && errors.Is(err, ErrNotXensock) && !errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("%w (a plain TCP server needs net.Dial, or must change to xensock.Listen)", err)
	}
	if err != nil {
		return nil, opError("dial", network, c.remote, err)
	}
	return conn, nil
}

// noHandshake is the error for a listener that has taken the call, and then stays silent.
func noHandshake(network string, timeout time.Duration) error {
	suspects := "the listener is stopped, overloaded or out of file descriptors"
	if network != vmNetwork {
		suspects = "a plain TCP server is listening there, or " + suspects
	}
	text := fmt.Sprintf("no xensock handshake within %v: %s (see HandshakeTimeout)", timeout, suspects)
	return explained{text, []error{ErrNotXensock, os.ErrDeadlineExceeded}}
}

// prepare checks what Dial and Listen were given, and opens the back ends.
func prepare(cfg Config, network string) (Config, *endpoint, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" && network != vmNetwork {
		return cfg, nil, explained{fmt.Sprintf("unknown network %q: use tcp, tcp4, tcp6 or vm", network), []error{net.UnknownNetworkError(network)}}
	}
	cfg, err := cfg.resolve()
	if err != nil {
		return cfg, nil, err
	}
	e, err := cfg.newEndpoint(network, cfg.openView(network))
	return cfg, e, err
}
