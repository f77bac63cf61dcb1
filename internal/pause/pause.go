// Package pause sleeps for no longer than a context lasts.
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
