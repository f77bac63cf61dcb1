package grant

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/forkmark"
)

// A caller sends a token and the size that it expects, as a little-endian
// uint64. The answer is one byte, which carries the descriptor if there is one.
const (
	tokenSize   = 16
	requestSize = tokenSize + 8

	// maxCallers bounds the descriptors that silent callers can tie up. The
	// oldest makes way; if it was only slow, it calls again.
	maxCallers = 64

	retryPause = 10 * time.Millisecond
	maxRetries = 200
)

// A token is a random name, for a socket or for an offer.
type token [tokenSize]byte

func socketAddress(name token) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@xensock-%x", name)}
}

// An fdServer hands each descriptor to the first caller that knows its token.
type fdServer struct {
	name     token
	listener *net.UnixListener
	done     chan struct{}
	running  sync.WaitGroup

	mu      sync.Mutex
	waiting map[token]waitingFD
	callers []*net.UnixConn // oldest first
}

type waitingFD struct{ fd, size int }

func startFDServer() (*fdServer, error) {
	s := &fdServer{done: make(chan struct{}), waiting: make(map[token]waitingFD)}
	rand.Read(s.name[:])
	var err error
	if s.listener, err = net.ListenUnix("unix", socketAddress(s.name)); err != nil {
		return nil, fmt.Errorf("cannot serve local offers: %w", err)
	}
	forkmark.Socket(s.listener)
	s.running.Go(s.accept)
	return s, nil
}

// add takes over fd.
func (s *fdServer) add(t token, fd, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[t] = waitingFD{fd, size}
}

func (s *fdServer) withdraw(t token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(t)
}

// forget needs s.mu.
func (s *fdServer) forget(t token) {
	if w, ok := s.waiting[t]; ok {
		delete(s.waiting, t)
		unix.Close(w.fd)
	}
}

func (s *fdServer) accept() {
	// If descriptors have run out for good, closing the socket gives those who
	// wait an error instead of a hang.
	defer s.stop()
	for failures := 0; failures < maxRetries; {
		conn, err := s.listener.AcceptUnix()
		if err == nil {
			failures = 0
			s.admit(conn)
			continue
		}
		failures++
		select {
		case <-s.done:
			return
		case <-time.After(retryPause):
		}
	}
}

func (s *fdServer) admit(conn *net.UnixConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped() {
		conn.Close()
		return
	}
	if len(s.callers) == maxCallers {
		s.hangUp(s.callers[0])
	}
	s.callers = append(s.callers, conn)
	s.running.Go(func() { s.serve(conn) })
}

// hangUp needs s.mu.
func (s *fdServer) hangUp(conn *net.UnixConn) {
	s.callers = slices.DeleteFunc(s.callers, func(c *net.UnixConn) bool { return c == conn })
	// Closing would not do it while a forked child has the descriptor.
	_ = conn.CloseWrite()
	conn.Close()
}

func (s *fdServer) serve(conn *net.UnixConn) {
	var request [requestSize]byte
	_, err := io.ReadFull(conn, request[:])

	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.hangUp(conn)
	if err != nil {
		return
	}
	t := token(request[:tokenSize])
	var rights []byte
	if w, ok := s.waiting[t]; ok && uint64(w.size) == binary.LittleEndian.Uint64(request[tokenSize:]) {
		rights = unix.UnixRights(w.fd)
	}
	// The first byte on a connection always fits, so this does not block.
	if _, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil); err == nil && rights != nil {
		s.forget(t)
	}
}

func (s *fdServer) stopped() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *fdServer) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped() {
		return
	}
	close(s.done)
	s.listener.Close()
	for len(s.callers) > 0 {
		s.hangUp(s.callers[0])
	}
}
