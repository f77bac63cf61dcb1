// Package syncx has the few ways of waiting and waking that the standard library lacks.
package syncx

import (
	"context"
	"time"
)

// Notify tells the goroutine that receives from c to look again, and never waits.
// The channel needs a buffer of one, since one notice stands for any number.
func Notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sleep waits for d or until ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// timeoutSteps is the number of sleeps into which WithPeerTimeout cuts its time.
const timeoutSteps = 8

// WithPeerTimeout is like context.WithTimeoutCause, but does not blame the peer for
// time in which this process was stopped or its guest was paused. Such a stop uses up
// only one of the sleeps, so an answer that came meanwhile is still read.
func WithPeerTimeout(ctx context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for range timeoutSteps {
			if !Sleep(ctx, d/timeoutSteps) {
				return
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
