package vmnet

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/granthook"
)

// xenSignals are the events of the joined pages, and a goroutine parked on them.
type xenSignals struct {
	events grant.Events
	death  atomic.Pointer[error]
	closed atomic.Bool
}

func (m xenMedium) attach(c *Channel, own, peer grant.Pages) (err error) {
	s := new(xenSignals)
	// The back end interrupts the events afterwards.
	s.events, err = m.backend.(grant.Notifier).Join(own, peer, func(why error) {
		why = fmt.Errorf("%w: %w", why, syscall.ECONNRESET)
		s.death.Store(&why)
	})
	if err != nil {
		return err
	}
	c.signals = s
	go func() {
		for parker := s.events.(granthook.Parker); !s.closed.Load(); {
			if c.serve() {
				runtime.Gosched()
			} else {
				parker.Park()
			}
		}
	}()
	return nil
}

func (s *xenSignals) ring()              { s.events.Wake() }
func (s *xenSignals) expect()            { s.events.Interrupt() }
func (s *xenSignals) moved(direction)    {}
func (s *xenSignals) lag() time.Duration { return 0 }

func (s *xenSignals) gone() error {
	if why := s.death.Load(); why != nil {
		return *why
	}
	return nil
}

func (s *xenSignals) close() {
	s.closed.Store(true)
	_ = s.events.Close() // what it could not return goes with the back end
}
