package link

import (
	"context"
	"errors"
)

const (
	// A record takes an eighth of the ring, within these bounds, so that the
	// reader copies one while the next is written.
	piecesPerRing     = 8
	MinRoom, maxPiece = MinRingSize / 4, 32 << 10
)

// Write returns once all of p is in the ring or the channel.
func (s *Stream) Write(p []byte) (int, error) {
	s.out.mu.Lock()
	if l := s.link; len(p) > 0 && len(p) <= MinRoom && s.out.bits.Load() == 0 && l.port.Out.enter() {
		if l.port.Writer.Put(0, p) {
			s.out.total += uint64(len(p))
			_ = l.leaveWriting(nil)
			s.out.mu.Unlock()
			return len(p), nil
		}
		l.port.Out.leave()
	}
	defer s.out.mu.Unlock()
	if len(p) == 0 {
		return 0, s.out.err()
	}
	return s.write(p)
}

func (s *Stream) write(p []byte) (n int, err error) {
	l := s.link
	for n < len(p) && err == nil {
		s.awaitRoom(&err, func() error {
			if !l.port.Out.enter() {
				m := Outgoing{Body: p[n:min(len(p), n+maxFrameBody)]}
				err := l.sendOffRing(&m)
				n += m.Sent
				return err
			}
			room, err := s.reserve(len(p) - n)
			if err == nil {
				s.out.copier.Copy(room, p[n:], l.port.Writer.Size())
				n += len(room)
				l.port.Writer.Commit(0, 0, len(room))
			}
			return l.leaveWriting(err)
		})
	}
	s.out.total += uint64(n)
	return n, err
}

// WriteInPlace waits for room for size bytes or fewer, and gives it to fill, which
// returns how many are to be sent.
func (s *Stream) WriteInPlace(size int, fill func(room []byte) int) (n int, err error) {
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	if size <= 0 {
		return 0, s.out.err()
	}
	l := s.link
	var room []byte
	s.awaitRoom(&err, func() (err error) {
		if !l.port.Out.enter() {
			return l.onChannel()
		} else if room, err = s.reserve(size); err != nil {
			return l.leaveWriting(err)
		}
		return nil
	})
	if err != nil {
		return 0, err
	} else if room == nil {
		return s.writeThroughScratch(min(size, maxPiece), fill)
	}
	defer func() { _ = l.leaveWriting(nil) }() // even if fill panics
	n = checkCount(fill(room), len(room))
	if n > 0 {
		l.port.Writer.Commit(0, 0, n)
		s.out.total += uint64(n)
	}
	return n, nil
}

func (s *Stream) writeThroughScratch(size int, fill func([]byte) int) (int, error) {
	if len(s.out.scratch) < size {
		s.out.scratch = make([]byte, size)
	}
	room := s.out.scratch[:size:size]
	return s.write(room[:checkCount(fill(room), size)])
}

// awaitRoom repeats try while it is not ready, and nothing stops the writer.
func (s *Stream) awaitRoom(err *error, try func() error) {
	_ = s.link.awaitRoom(context.Background(), func() bool {
		*err = s.out.err()
		if *err == nil {
			*err = try()
		}
		if *err != nil && errors.Is(*err, ErrNotReady) {
			*err = s.link.obstacle()
		}
		return *err == nil || !errors.Is(*err, ErrNotReady)
	})
}

// obstacle returns ErrNotReady, unless room will never come. It does not wait for
// the link to be released or to end a round, as either may be waiting for this
// writer: one that was called from ReadInPlace.
func (l *Link) obstacle() error {
	if l.port.Out.open.Load() == 1 && l.alive.Err() == nil && !l.parting.Load() {
		return ErrNotReady
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.err != nil:
		return l.err
	case l.wire.mute || l.parting.Load():
		return l.wrap(ErrClosed)
	case l.alive.Err() != nil:
		return l.wrap(context.Cause(l.alive))
	}
	return ErrNotReady
}

// reserve needs the gate.
func (s *Stream) reserve(size int) ([]byte, error) {
	w := &s.link.port.Writer
	return w.Reserve(min(size, max(w.Size()/piecesPerRing, MinRoom), maxPiece))
}

// onChannel returns nil if the path is TCP.
func (l *Link) onChannel() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.out != TCP {
		return ErrNotReady
	}
	return nil
}
