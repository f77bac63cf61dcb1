package btl

import (
	"context"
	"net"
)

// answer has the peers that call served, although the program may not name them.
func (r *Rank) answer(called <-chan struct{}) {
	ctx, stop := context.WithCancel(context.Background())
	r.stopAnswering = stop
	go func() {
		for node := r.component.node; ; {
			select {
			case <-called:
			case <-ctx.Done():
				return
			}
			for l := node.Arrival(); l != nil; l = node.Arrival() {
				r.courier.Add(int(l.Peer().Process.Rank))
			}
		}
	}()
}

// ringAfterCalls makes TCP listeners ring when the node is done with a call,
// which is when that may have brought a link.
func ringAfterCalls(listeners []net.Listener, bell chan<- struct{}) (ringing []net.Listener) {
	for _, l := range listeners {
		ringing = append(ringing, ringingListener{l.(*net.TCPListener), bell})
	}
	return ringing
}

type ringingListener struct {
	*net.TCPListener
	bell chan<- struct{}
}

func (l ringingListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return ringingConn{conn, l.bell}, nil
}

type ringingConn struct {
	*net.TCPConn
	bell chan<- struct{}
}

func (c ringingConn) Close() error {
	select {
	case c.bell <- struct{}{}:
	default:
	}
	return c.TCPConn.Close()
}
