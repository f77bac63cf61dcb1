// Command connpeer is one end of a connection under package conntime. The
// transports are tcp and unix from package net, and xensock's shm (shared memory
// or an error) and fallback (its TCP path).
package main

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/test/bench/conntime"
)

func main() { conntime.Main(open) }

type dialer interface {
	Dial(network, address string) (net.Conn, error)
}

type listenConfig interface {
	Listen(ctx context.Context, network, address string) (net.Listener, error)
}

func open(transport string, dial bool, address string) (io.ReadWriteCloser, error) {
	network, cfg := "tcp", xensock.Config{RequireShared: transport != "fallback", TCPOnly: transport == "fallback"}
	var d dialer = &xensock.Dialer{Config: cfg}
	var lc listenConfig = &xensock.ListenConfig{Config: cfg}
	switch transport {
	case "tcp", "unix":
		network, d, lc = transport, new(net.Dialer), new(net.ListenConfig)
	case "shm", "fallback":
	default:
		return nil, fmt.Errorf("no transport %q", transport)
	}
	if dial {
		return wrap(d.Dial(network, address))
	}
	listener, err := lc.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return wrap(listener.Accept())
}

func wrap(conn net.Conn, err error) (io.ReadWriteCloser, error) {
	if c, ok := conn.(*xensock.Conn); ok {
		return inPlace{c}, nil
	}
	return conn, err
}

type inPlace struct{ *xensock.Conn }

func (c inPlace) Produce(size int, fill func([]byte)) (err error) {
	for n := 0; size > 0 && err == nil; size -= n {
		n, err = c.WriteInPlace(size, func(room []byte) int { fill(room); return len(room) })
	}
	return err
}

func (c inPlace) Consume(size int, use func([]byte)) (err error) {
	for n := 0; size > 0 && err == nil; size -= n {
		n, err = c.ReadInPlace(func(data []byte) int { use(data[:min(size, len(data))]); return min(size, len(data)) })
	}
	return err
}
