// Package pause has timed waits that end with a context.
package pause

import (
	"context"
	"time"
)

// For sleeps for d, and reports whether ctx has lasted.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// limitSteps is how finely Limit counts.
const limitSteps = 8

// Limit is context.WithTimeoutCause for the wait for a peer. However long this
// process is stopped or its guest paused, that counts as one step of d at most,
// so an answer that came meanwhile is still read.
func Limit(ctx context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for range limitSteps {
			if !For(ctx, d/limitSteps) {
				return
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
