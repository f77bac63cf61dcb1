// Package xensock is a drop-in for package net's Listen and Dial. A connection
// is on shared memory where its two ends can share some, be they in one guest or
// in two on one host, and on TCP elsewhere. Both ends must use this package.
//
// The networks are "tcp", "tcp4" and "tcp6", with the addresses of package net,
// and "vm", for guests with no network. A "vm" address is a domain ID and a port:
// listen on ":5000", and dial "7:5000".
//
// The peer is not trusted: whatever it sends or writes into shared pages can
// only end its own connection. Nothing is encrypted, and every guest on a region
// can read and write all connections in it; crypto/tls runs over a connection as
// over any other.
package xensock

import (
	"context"
	"net"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/handshake"
)

// Errors that Dial may wrap, beside those of package net.
var (
	// ErrNotXensock means that something else answers at the address, or that
	// nothing answers on a connection that was accepted.
	ErrNotXensock = handshake.ErrStranger
	// ErrRefused means that one end will not have the other: for its key, its
	// domain ID or its version, or because the listener's backlog is full.
	ErrRefused = handshake.ErrRefused
	// ErrNotShared means that one end requires shared memory, and there is none.
	ErrNotShared = link.ErrNotShared
)

// Dial connects to a listener of this package. The result is a [*Conn].
func Dial(network, address string) (net.Conn, error) {
	return new(Dialer).DialContext(context.Background(), network, address)
}

// Listen returns a listener whose connections are of type [*Conn].
func Listen(network, address string) (net.Listener, error) {
	return new(ListenConfig).Listen(context.Background(), network, address)
}
