//go:build faults

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/vmnet"
	"github.com/xensock/xensock/ringbuf"
	"github.com/xensock/xensock/test/faults"
)

type socket struct {
	*peer
	config xensock.Config
	// The dialer has a listener too, to keep its back end open for the audit.
	listener net.Listener
	address  string
	conn     *xensock.Conn
}

func (p *peer) newSocket() *socket {
	s := &socket{peer: p, config: xensock.Config{Region: p.Region, TCPOnly: p.Backend == 0, RequireShared: p.Strict}}
	if p.Joins() {
		s.config.RingSize = socketRing
	}
	if !p.Joins() || p.Strict || p.Backend == 0 {
		s.config.Key = []byte("makes for a long handshake")
	}
	if p.Backend != 0 {
		s.config.Backends = []grant.Kind{p.Backend}
	}
	switch p.Fault {
	case faults.Stop, faults.Stutter:
	case faults.Silence:
		s.config.PeerTimeout, s.config.HandshakeTimeout = faults.Timeout, faults.Timeout
	default:
		s.config.PeerTimeout, s.config.HandshakeTimeout = -1, time.Hour
	}
	network, address := "tcp", net.JoinHostPort(p.host(), "0")
	if s.hasMailbox() {
		network, address = "vm", ":0"
	}
	var err error
	s.listener, err = (&xensock.ListenConfig{Config: s.config}).Listen(context.Background(), network, address)
	must(err)
	s.address = p.meet(s.listener.Addr().String())
	if p.Joins() {
		p.notePort(s.listener.Addr().String(), s.address)
	}
	return s
}

func (s *socket) hasMailbox() bool { return s.Network == "vm" && !s.Dials }

func (s *socket) ownPages() int64 {
	if s.hasMailbox() {
		return cardPages + 1 + vmnet.Backlog
	}
	if s.Apart {
		return cardPages + 1 // for the listener's own card
	}
	return cardPages
}

func (s *socket) connect() (err error) {
	var conn net.Conn
	if s.Dials {
		conn, err = (&xensock.Dialer{Config: s.config}).Dial(s.Network, s.address)
	} else {
		conn, err = s.listener.Accept()
	}
	s.conn, _ = conn.(*xensock.Conn)
	return err
}

func (s *socket) write(data []byte) error {
	_, err := s.conn.Write(data)
	return err
}

func (s *socket) read(data []byte) (int, error) { return io.ReadFull(s.conn, data) }

func (s *socket) transfer() error {
	n, err := s.conn.WriteInPlace(piece, func(room []byte) int {
		data := s.next(piece)
		copy(room, data[:piece/2])
		s.step("within-write")
		return copy(room, data)
	})
	s.sent.Add(int64(n))
	if err != nil {
		return script{s.peer, s}.readRest(err)
	}
	s.step("after-write")
	var wrong error
	n, err = s.conn.ReadInPlace(func(data []byte) int {
		s.step("within-read")
		wrong = s.check(data[:1])
		return 1
	})
	if wrong != nil || err != nil {
		return cmp.Or(wrong, err)
	}
	return script{s.peer, s}.read(piece - n)()
}

func (s *socket) endWriting() error {
	if err := s.conn.CloseWrite(); err != nil {
		return script{s.peer, s}.readRest(err)
	}
	return nil
}

func (s *socket) awaitEnd() error {
	n, err := s.conn.Read(make([]byte, 1))
	if n > 0 {
		return errors.New("there are more bytes than were sent")
	} else if s.sawEnd = errors.Is(err, io.EOF); s.sawEnd {
		return nil
	}
	return fmt.Errorf("at the end: %w", err)
}

func (s *socket) close() error { return s.conn.Close() }

func (s *socket) path() path {
	status := s.conn.Status()
	return path{status.Shared, status.RingSize, status.TCPBytes.Sent + status.TCPBytes.Received}
}

func (s *socket) classify(err error) faults.Outcome {
	var op *net.OpError
	switch {
	case s.Joins() && s.conn != nil && endsLikeTCP(err):
		return faults.Lost
	case !errors.As(err, &op):
	case s.conn == nil:
		return faults.Unconnected
	case errors.Is(err, syscall.ECONNRESET) && errors.Is(err, link.ErrPeerLost):
		return faults.Lost
	case errors.Is(err, syscall.ETIMEDOUT), op.Op == "close" && errors.Is(err, os.ErrDeadlineExceeded):
		return faults.TimedOut
	}
	return faults.Wrong
}

// endsLikeTCP reports whether net.TCPConn may give the error once its peer is gone.
func endsLikeTCP(err error) bool {
	ends := []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE, syscall.ENOTCONN}
	return !errors.Is(err, ringbuf.ErrCorrupt) && slices.ContainsFunc(ends, func(end error) bool { return errors.Is(err, end) })
}

func (s *socket) abandon() {
	if s.conn != nil {
		s.conn.Close()
	}
}

func (s *socket) leave() { must(s.listener.Close()) }
