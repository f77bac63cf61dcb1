package link

import (
	"context"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

// close returns ErrClosed once the connection has taken the last marker.
func (s *switcher) close() error {
	if err := s.move(Closed, nil, ""); err != nil {
		return err
	}
	for !s.transport.conn.Flushed() {
		if !syncx.Sleep(s.life.ctx, time.Millisecond) {
			return context.Cause(s.life.ctx)
		}
	}
	return ErrClosed
}
