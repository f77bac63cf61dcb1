package memfd

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

// A client sends a token and the size that it expects, as a little-endian
// uint64. The answer is one byte, which carries the descriptor if there is one.
const (
	tokenSize   = 16
	requestSize = tokenSize + 8

	// maxClients bounds the descriptors that silent clients can tie up. The
	// oldest is disconnected, and connects again if it was only slow.
	maxClients = 64

	retryPause = 10 * time.Millisecond
	maxRetries = 200
)

// A token is a random name, for a socket or for an offer.
type token [tokenSize]byte

func socketAddress(name token) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@xensock-%x", name)}
}

// An fdServer hands each descriptor to the first client that knows its token.
type fdServer struct {
	name     token
	listener *net.UnixListener
	stopped  atomic.Bool // accept has given up
	running  sync.WaitGroup

	mu      sync.Mutex // guards the fields below
	offers  map[token]offeredFD
	clients []*net.UnixConn // oldest first
}

type offeredFD struct{ fd, size int }

func startFDServer() (*fdServer, error) {
	s := &fdServer{offers: make(map[token]offeredFD)}
	rand.Read(s.name[:])
	listener, err := net.ListenUnix("unix", socketAddress(s.name))
	if err != nil {
		return nil, fmt.Errorf("cannot serve local offers: %w", err)
	}
	s.listener = listener
	forkmark.Socket(listener)
	s.running.Go(s.accept)
	return s, nil
}

// add takes over fd.
func (s *fdServer) add(t token, fd, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offers[t] = offeredFD{fd, size}
}

func (s *fdServer) withdraw(t token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withdrawLocked(t)
}

func (s *fdServer) withdrawLocked(t token) {
	if w, ok := s.offers[t]; ok {
		delete(s.offers, t)
		unix.Close(w.fd)
	}
}

// accept runs until the listener is closed, and then disconnects all clients.
func (s *fdServer) accept() {
	for failures := 0; failures < maxRetries; {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			break
		} else if err != nil {
			failures++
			time.Sleep(retryPause)
			continue
		}
		failures = 0
		s.admit(conn)
	}
	// If descriptors have run out for good, closing the socket gives those who
	// wait an error instead of a hang.
	s.stopped.Store(true)
	s.listener.Close()

	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.clients) > 0 {
		s.disconnect(s.clients[0])
	}
}

func (s *fdServer) admit(conn *net.UnixConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.clients) == maxClients {
		s.disconnect(s.clients[0])
	}
	s.clients = append(s.clients, conn)
	s.running.Go(func() { s.serve(conn) })
}

// disconnect drops a client. The caller holds s.mu.
func (s *fdServer) disconnect(conn *net.UnixConn) {
	s.clients = slices.DeleteFunc(s.clients, func(c *net.UnixConn) bool { return c == conn })
	// Closing would not do it while a forked child has the descriptor.
	_ = conn.CloseWrite()
	conn.Close()
}

func (s *fdServer) serve(conn *net.UnixConn) {
	var request [requestSize]byte
	_, err := io.ReadFull(conn, request[:])

	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.disconnect(conn)
	if err != nil {
		return
	}
	t := token(request[:tokenSize])
	var rights []byte
	if w, ok := s.offers[t]; ok && uint64(w.size) == binary.LittleEndian.Uint64(request[tokenSize:]) {
		rights = unix.UnixRights(w.fd)
	}
	// The first byte on a connection always fits, so this does not block.
	if _, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil); err == nil && rights != nil {
		s.withdrawLocked(t)
	}
}

var errDisconnected = errors.New("the offering process hung up without an answer")

// fetchFD asks the fdServer called name for a descriptor. It waits for as long
// as that process lives, or until ctx ends.
func fetchFD(ctx context.Context, name, offer token, size int) (int, error) {
	request := binary.LittleEndian.AppendUint64(offer[:], uint64(size))
	disconnects := 0
	for {
		fd, err := requestFD(ctx, name, request)
		switch {
		case err == nil:
			return fd, nil
		case ctx.Err() != nil:
			return -1, shm.ErrClosed
		case errors.Is(err, unix.ECONNREFUSED):
			return -1, shm.Explain(err, "the offering process has ended, has closed its back end, or has run out of descriptors")
		case errors.Is(err, unix.EAGAIN): // The server is alive, and its backlog is full.
		case errors.Is(err, errDisconnected) && disconnects < maxRetries: // The next try tells a dead server from a busy one.
			disconnects++
		default:
			return -1, err
		}
		if !syncx.Sleep(ctx, retryPause) {
			return -1, shm.ErrClosed
		}
	}
}

func requestFD(ctx context.Context, name token, request []byte) (int, error) {
	conn, err := net.DialUnix("unix", nil, socketAddress(name))
	if err != nil {
		return -1, fmt.Errorf("cannot call the offering process: %w", err)
	}
	defer syncx.CloseOnDone(ctx, conn)()

	if _, err := conn.Write(request); err != nil {
		return -1, errDisconnected
	}
	control := make([]byte, unix.CmsgSpace(4))
	n, controlSize, flags, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil || n == 0 {
		return -1, errDisconnected
	}
	// There is room for only one message. The kernel wrote it, so it parses.
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) == 1 {
		forkmark.Set(fds[0])
		// The server hangs up once it has closed its own copy.
		_, _ = io.CopyN(io.Discard, conn, 1)
		return fds[0], nil
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	if len(fds) == 0 && flags&unix.MSG_CTRUNC != 0 {
		return -1, withheldError()
	}
	return -1, shm.ErrStale
}

// withheldError is for a descriptor that the kernel did not pass on. It gives no
// reason, so this tries whether the process can have another descriptor at all.
func withheldError() error {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		unix.Close(fd)
		return errors.New("cannot receive the offer's descriptor: a security policy forbids it, or descriptors ran out for a moment")
	}
	return advice.Explain(fmt.Errorf("cannot receive the offer's descriptor: %w", err))
}
