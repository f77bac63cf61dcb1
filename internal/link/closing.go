package link

import (
	"context"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// close swaps the last markers, and returns ErrClosed once the peer needs no replay.
func (s *switcher) close() error {
	if err := s.move(Closed, nil, ""); err != nil {
		return err
	}
	conn := s.transport.conn
	conn.Finish()
	for !conn.Settled() {
		if syncx.Sleep(s.life.ctx, time.Millisecond) {
			continue
		}
		// The last word can always be lost, so the peer may have left in good order.
		if conn.DataAcknowledged() {
			break
		}
		return context.Cause(s.life.ctx)
	}
	return ErrClosed
}
