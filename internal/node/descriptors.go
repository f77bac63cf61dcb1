package node

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

// A shortage of descriptors may pass, since handshakes and dropped connections hold some
// for a moment. So a step that meets one is repeated for a second.
const (
	shortagePause   = 50 * time.Millisecond
	shortageRetries = 20
)

// retryShortage calls step again while it fails for want of a resource, within
// the bounds above. It returns the last error.
func retryShortage(ctx context.Context, step func() error) error {
	for retries := 0; ; retries++ {
		err := step()
		if !advice.Exhausted(err) || retries == shortageRetries || !syncx.Sleep(ctx, shortagePause) {
			return err
		}
	}
}

// A spare is a descriptor that a node holds only to give it up when the process
// has no other. The node can then still take a call, and tell the peer what is wrong.
type spare struct {
	mu     sync.Mutex
	fd     int
	held   bool
	closed bool
}

// refill takes a descriptor, if the spare has been given up and one is free.
func (s *spare) refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held || s.closed {
		return
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	s.fd = fd
	s.held = err == nil
}

// release frees the descriptor, and reports whether there was one.
func (s *spare) release() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.held {
		return false
	}
	unix.Close(s.fd)
	s.held = false
	return true
}

func (s *spare) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.release()
}

// closeConn closes the connection of a handshake, which may have had the spare's place.
func (n *Node) closeConn(conn net.Conn) {
	conn.Close()
	n.spare.refill()
}
