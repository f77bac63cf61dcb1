package control

import (
	"errors"
	"fmt"
	"io"

	"github.com/xensock/xensock/internal/link/frame"
)

// ackControlAt is how many bytes of frames other than data may go unacknowledged. Data is
// acknowledged with its credit.
const ackControlAt = 16 << 10

// readLocked reads once. Its error is one that a new channel would not cure.
func (c *Conn) readLocked() error {
	// C leaves in the input any frame that it does not know.
	if err := c.parseLocked(); err != nil {
		return err
	}
	n, err := c.channel.Read(c.input[len(c.input):cap(c.input)])
	if errors.Is(err, io.EOF) {
		return c.breakLocked(ErrHungUp)
	} else if err != nil {
		return c.breakLocked(connectionEnded(err))
	}
	c.lease.Read.Add(uint64(n))
	c.input = c.input[:len(c.input)+n]
	err = c.parseLocked()
	if c.controlBytes >= ackControlAt {
		c.acknowledgeLocked()
	}
	return err
}

// parseLocked handles the whole frames in the input, and leaves room to read more.
func (c *Conn) parseLocked() error {
	const longest = frame.HeaderSize + frame.MaxBody
	rest := c.input
	for len(rest) >= frame.HeaderSize {
		length := frame.Length(rest)
		if length > longest {
			return frame.Errorf("a frame of %d bytes", length)
		} else if length > len(rest) {
			break
		}
		if err := c.handleLocked(rest[:length]); err != nil {
			return err
		}
		rest = rest[length:]
	}
	// The buffer grows with the traffic, until it holds the longest frame.
	if len(c.input) == cap(c.input) && cap(c.input) < longest {
		c.input = make([]byte, 0, 4*cap(c.input))
	}
	if len(rest) != len(c.input) {
		c.input = append(c.input[:0], rest...)
	}
	return nil
}

func (c *Conn) handleLocked(f frame.Frame) error {
	if f.Kind() == frame.Data {
		return c.handleDataLocked(f)
	}
	c.controlBytes += len(f)
	switch {
	case f.Kind() == frame.Abort:
		return Aborted(string(f.Body()))
	case f.Kind() == frame.Credit:
		return c.handleCreditLocked(f)
	case f.Kind() == frame.Ack && c.resumable():
		return c.handleAckLocked(f)
	}
	return c.handler.Handle(f)
}

// connectionEnded is the error for a connection that has failed, which may mean the peer's death.
func connectionEnded(cause error) error {
	return fmt.Errorf("%w: its process or its connection ended (%w)", ErrPeerLost, cause)
}

// Aborted is the error for a peer that has ended the link, and given a cause.
func Aborted(cause string) error {
	return fmt.Errorf("%w: it cut the link, saying %.500q", ErrPeerLost, cause)
}

func (c *Conn) handleDataLocked(f frame.Frame) error {
	c.unpaid += len(f)
	if c.unpaid > frame.Window {
		return frame.Errorf("it sent more than its window of %d bytes", frame.Window)
	}
	c.lease.Received.Add(uint64(len(f.Body())))
	return c.handler.Handle(f)
}

func (c *Conn) handleCreditLocked(f frame.Frame) error {
	n, err := f.Number()
	if err != nil {
		return err
	} else if n > frame.Window-c.lease.Credit.Load() {
		return frame.Errorf("credit for %d bytes that were never sent", n)
	}
	c.lease.Credit.Add(n)
	c.handler.Writable()
	return nil
}

// handleAckLocked leaves an acknowledgement of too much to the next write, because C may
// be appending to the log just now.
func (c *Conn) handleAckLocked(f frame.Frame) error {
	n, err := f.Number()
	if err != nil {
		return err
	}
	// An Ack that is replayed is older than the count from which the replay began.
	c.lease.Acknowledged.Store(max(n, c.lease.Acknowledged.Load()))
	return nil
}

func (c *Conn) closeReadLocked() {
	c.readClosed = true
	c.unwatchLocked()
}

func (c *Conn) unwatchLocked() {
	if c.channel != nil {
		_ = c.channel.Watch(nil, false) // this fails only if the channel is closed
	}
}
