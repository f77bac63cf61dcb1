package socket

import (
	"cmp"
	"errors"
	"sync"
)

// maxUnsent leaves room for wake-ups and acknowledgements beside a whole log.
const maxUnsent = 2 * maxLog

var errUnread = errors.New("the peer has stopped reading its stream")

// A sender writes to one stream without ever waiting. It is safe for concurrent use.
type sender struct {
	conn stream

	mu       sync.Mutex // guards the fields below
	unsent   []byte
	flushing bool
	failed   bool
	cause    error // the first that has come to light, which may be a little before failed is set
}

// write closes the stream if it fails, which the link's goroutine then sees.
func (s *sender) write(b []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed || len(b) == 0 {
		return
	}
	if !s.flushing {
		n, err := s.conn.tryWrite(b)
		b = b[n:]
		s.cause = cmp.Or(s.cause, err)
	}
	if len(b) == 0 {
		return
	}
	if len(s.unsent) > maxUnsent {
		s.failLocked(errUnread)
		return
	}
	s.unsent = append(s.unsent, b...)
	if !s.flushing {
		s.flushing = true
		go s.flush()
	}
}

func (s *sender) flush() {
	for b := s.takeUnsent(); b != nil; b = s.takeUnsent() {
		if _, err := s.conn.Write(b); err != nil {
			s.fail(err)
		}
	}
}

// fail closes the stream.
func (s *sender) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(cause)
}

// failure returns the first cause of the stream's failure, or nil if the sender knows of none.
func (s *sender) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

func (s *sender) failLocked(cause error) {
	s.cause = cmp.Or(s.cause, cause)
	s.failed = true
	s.unsent = nil
	s.conn.Close()
}

func (s *sender) takeUnsent() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.unsent
	s.unsent = nil
	s.flushing = b != nil
	return b
}
