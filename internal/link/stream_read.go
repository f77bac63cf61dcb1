package link

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Read waits for the first byte, and takes as many as have arrived.
func (s *Stream) Read(p []byte) (n int, err error) {
	s.in.mu.Lock()
	// The short cut is for a record that just fills p, and is there or about to be.
	if l := s.link; len(p) > 0 && s.in.used == 0 && s.in.bits.Load() == 0 && l.receiver.err == nil && l.port.In.enter() {
		if l.port.Reader.Take(0, p, l.reading.spinner.firstPolls()) {
			s.in.total += uint64(len(p))
			l.reading.spinner.failures = 0
			l.leaveRing()
			s.in.mu.Unlock()
			return len(p), nil
		}
		l.port.In.leave()
	}
	defer s.in.mu.Unlock()
	return s.read(p)
}

func (s *Stream) read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, s.in.err()
	}
	data, err := s.awaitData()
	if err != nil {
		return 0, err
	}
	// An error after the first byte is still there for the next call.
	for err == nil {
		taken := copy(p[n:], data)
		s.consume(taken, len(data))
		n += taken
		if n == len(p) {
			break
		}
		data, err = s.peek()
	}
	return n, nil
}

// ReadInPlace waits for data, and shows it to use, which returns how much it is
// done with.
func (s *Stream) ReadInPlace(use func(data []byte) int) (n int, err error) {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	data, err := s.awaitData()
	if err != nil {
		return 0, err
	}
	defer func() { s.consume(n, len(data)) }() // even if use panics
	return checkCount(use(data[:len(data):len(data)]), len(data)), nil
}

func checkCount(n, most int) int {
	if n < 0 || n > most {
		panic(fmt.Sprintf("xensock: an in-place function was given %d bytes, and returned %d", most, n))
	}
	return n
}

func (s *Stream) awaitData() (data []byte, err error) {
	_ = s.link.awaitRecord(context.Background(), func() bool {
		data, err = s.peek()
		return err == nil || !errors.Is(err, ErrNotReady)
	})
	return data, err
}

// peek returns what is left of the next record, or ErrNotReady. consume must follow.
func (s *Stream) peek() ([]byte, error) {
	l := s.link
	if err := s.in.err(); err != nil {
		return nil, err
	} else if l.receiver.err != nil {
		return nil, l.receiver.err
	}
	record, err := l.nextRecord()
	switch {
	case err != nil:
		return nil, s.explain(err)
	case len(record.Payload) <= s.in.used:
		l.putBack()
		l.stopReceiving(fmt.Errorf("%w: a piece of the stream is empty, or has shrunk", ErrProtocol))
		return nil, l.receiver.err
	}
	return record.Payload[s.in.used:], nil
}

// explain tells the stream's end from the link's.
func (s *Stream) explain(err error) error {
	if end := s.link.end.Load(); end != nil && s.in.total >= *end {
		return io.EOF
	} else if err != ErrNotReady && errors.Is(err, ErrClosed) { //nolint:errorlint // the hot path
		return s.link.wrap(fmt.Errorf("%w: it closed before the end of its stream", ErrProtocol))
	}
	return err
}

func (s *Stream) consume(n, of int) {
	s.in.total += uint64(n)
	if n == of {
		s.in.used = 0
		s.link.Release()
	} else {
		s.in.used += n
		s.link.putBack()
	}
}
