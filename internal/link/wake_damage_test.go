package link

import (
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

// Zeros in place of a first request for a wake-up look like no request at all.
func TestAWipedWakeRequestOnlyDelays(t *testing.T) {
	sizes := slices.Repeat([]int{1000}, 6) // more than the ring holds
	for _, sleeper := range []string{"receiver", "sender"} {
		t.Run(sleeper, func(t *testing.T) {
			t.Parallel()
			a, b := pair(t, local, ringSize(MinRingSize), func(cfg *Config) { cfg.PeerTimeout = 2 * time.Second })
			ctx := bounded(t)
			a.mu.Lock()
			a.connectLocked()
			a.mu.Unlock()
			<-a.settled
			<-b.settled
			first, second, state := func() error { return recvAll(ctx, b, sizes) }, func() error { return sendAll(ctx, a, sizes) }, b.rings.in.Reader
			if sleeper == "sender" {
				first, second, state = second, first, a.rings.out.Writer
			}
			Check(t, Together(first, func() error {
				time.Sleep(100 * time.Millisecond) // if it is not asleep by then, nothing is lost
				clear(state[ringbuf.StateSize/2 : ringbuf.StateSize])
				return second()
			}))
			if ctx.Err() != nil {
				t.Error("it slept until its context ended")
			}
		})
	}
}
