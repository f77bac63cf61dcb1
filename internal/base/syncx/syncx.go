// Package syncx has the few ways of waiting and waking that the standard library lacks.
package syncx

import (
	"context"
	"io"
	"sync"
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

// PollUntil calls done, with ever longer sleeps between, until it reports true. It is
// for a change that C or another process makes without waking anybody.
func PollUntil(done func() bool) {
	for pause := time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
	}
}

// CloseOnDone closes c when ctx ends, which interrupts whoever waits on c. The function
// that it returns closes c at once, and suits a defer.
func CloseOnDone(ctx context.Context, c io.Closer) (closeNow func()) {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	return func() {
		stop()
		c.Close()
	}
}

// Stagger calls dial for every address, each in a goroutine of its own. It starts the
// next call when the last has had its head start, or as soon as a call returns. Once all
// have returned, it returns their errors in the order of the addresses.
//
// To stop at the first success, cancel a context that every call obeys.
func Stagger[Addr any](addrs []Addr, headStart time.Duration, dial func(Addr) error) []error {
	errs := make([]error, len(addrs))
	returned := make(chan struct{}, len(addrs))
	var calls sync.WaitGroup
	for i, addr := range addrs {
		calls.Go(func() {
			errs[i] = dial(addr)
			returned <- struct{}{}
		})
		select {
		case <-returned:
		case <-time.After(headStart):
		}
	}
	calls.Wait()
	return errs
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
