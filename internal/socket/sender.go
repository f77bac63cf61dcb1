package socket

import "sync"

// maxUnsent leaves room for wake-ups and acknowledgements beside a whole log.
const maxUnsent = 2 * maxLog

// A sender writes to one stream without ever waiting. It is safe for concurrent use.
type sender struct {
	conn stream

	mu       sync.Mutex // guards the fields below
	unsent   []byte
	flushing bool
	failed   bool
}

// write closes the stream if it fails, which the link's goroutine then sees.
func (s *sender) write(b []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed || len(b) == 0 {
		return
	}
	if !s.flushing {
		b = b[s.conn.tryWrite(b):]
	}
	if len(b) == 0 {
		return
	}
	if len(s.unsent) > maxUnsent {
		s.failLocked()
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
			s.mu.Lock()
			s.failLocked()
			s.mu.Unlock()
		}
	}
}

func (s *sender) failLocked() {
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
