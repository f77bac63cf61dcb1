package link_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/rings"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

// Zeros in place of a first request for a wake-up look like no request at all.
func TestAWipedWakeRequestOnlyDelays(t *testing.T) {
	sizes := slices.Repeat([]int{1000}, 6) // more than the ring holds
	for _, sleeper := range []string{"receiver", "sender"} {
		t.Run(sleeper, func(t *testing.T) {
			t.Parallel()
			a, b := Pair(t, Local, RingSize(rings.MinSize), func(cfg *Setup) { cfg.PeerTimeout = 2 * time.Second })
			ctx := Bounded(t)
			a.Connect()
			<-a.Entered(Open)
			<-b.Entered(Open)
			first, second, state := func() error { return RecvAll(ctx, b, sizes) }, func() error { return SendAll(ctx, a, sizes) }, b.Rings().In.Reader
			if sleeper == "sender" {
				first, second, state = second, first, a.Rings().Out.Writer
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
