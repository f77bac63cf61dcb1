package btl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// startClosing returns while a's Close waits for b to receive a long message.
func startClosing(t *testing.T, a *Rank) <-chan error {
	a.StartSend(1, 0, content(0, 1<<20))
	ctx, closed := bounded(t), make(chan error, 1)
	go func() { closed <- a.Close(ctx) }()
	for !errors.Is(a.Get(ctx, 0, Key{}, 0, nil), ErrClosed) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return closed
}

func TestCloseEndsAReceiveWhileItStillDelivers(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		a, b := pair(t, settings)
		ctx, received := within(t, 10*time.Second), make(chan error)
		go func() { received <- recvAll(ctx, a, 1, 1, 1, 1) }()
		// After these, it is the receiver itself that sleeps on the link.
		Check(t, sendAll(ctx, b, 0, 1, 1))
		time.Sleep(50 * time.Millisecond)
		closed := startClosing(t, a)
		expect(t, <-received, ErrClosed, "this rank")
		Check(t, ctx.Err(), recvAll(ctx, b, 0, 1<<20), <-closed)
		expectPath(t, a, 1, path)
	})
}

func TestASecondCloseCanBeGivenUp(t *testing.T) {
	a, b := pair(t, "")
	closed := startClosing(t, a)
	expect(t, a.Close(within(t, 10*time.Millisecond)), context.DeadlineExceeded)
	Check(t, recvAll(bounded(t), b, 0, 1<<20), <-closed, a.Close(within(t, 0)))
}

// untilClosed repeats a call with random deadlines, and scribbles on its buffer
// after each. n counts the calls that have succeeded.
func untilClosed(ctx context.Context, call func(ctx context.Context, n int, buf []byte) error) (n int, err error) {
	for buf := make([]byte, 300000); ctx.Err() == nil; clear(buf) {
		brief, cancel := context.WithTimeout(ctx, rand.N(time.Microsecond<<rand.N(16)))
		if rand.N(4) == 0 {
			brief = ctx // a lost wake-up is then a hang
		}
		err := call(brief, n, buf)
		cancel()
		if err == nil {
			n++
		} else if errors.Is(err, ErrClosed) || errors.Is(err, ErrKey) {
			return n, nil
		} else if !errors.Is(err, context.DeadlineExceeded) {
			return n, err
		}
	}
	return n, errors.New("a call hangs")
}

// Rank 1 closes amid sends, receives, puts and gets in both directions.
func TestCloseRacesEverything(t *testing.T) {
	size := func(n int) int { return []int{8, 0, 30000, 300000, 9000, 40000, 100}[n%7] }
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		for round := range 6 {
			ranks, ctx := joinAll(t, configs(settings, settings)...), bounded(t)
			Check(t, talk(ctx, ranks[0], ranks[1], 1))
			var sent, received [2]int
			var steps []func() error
			repeat := func(count *int, call func(context.Context, int, []byte) error) {
				steps = append(steps, func() (err error) {
					*count, err = untilClosed(ctx, call)
					return err
				})
			}
			targets := [2][]byte{slices.Clone(content(0, 300000)), slices.Clone(content(0, 300000))}
			for i, r := range ranks {
				peer, key := 1-i, ranks[1-i].Register(targets[1-i])
				repeat(&sent[i], func(ctx context.Context, n int, buf []byte) error {
					return r.Send(ctx, peer, Tag(n), buf[:copy(buf, content(n, size(n)))])
				})
				repeat(&received[i], func(ctx context.Context, n int, buf []byte) error {
					m, err := r.Recv(ctx, []int{peer, Any}[(round+n/50)%2], buf)
					if err == nil && (m.Tag != Tag(n) || !bytes.Equal(buf[:m.Size], content(n, size(n)))) {
						return fmt.Errorf("message %d arrived wrong, as %+v", n, m)
					}
					return err
				})
				if round%3 == 0 {
					continue // without other traffic to make up for a lost wake-up
				}
				repeat(new(int), func(ctx context.Context, n int, buf []byte) error {
					return r.Put(ctx, peer, key, 0, buf[:copy(buf, content(0, size(n)))])
				})
				repeat(new(int), func(ctx context.Context, n int, buf []byte) error {
					err := r.Get(ctx, peer, key, 0, buf[:size(n)])
					if err == nil && !bytes.Equal(buf[:size(n)], content(0, size(n))) {
						return errors.New("a get brought wrong bytes")
					}
					return err
				})
			}
			Check(t, Together(append(steps, func() error {
				time.Sleep(rand.N(60 * time.Millisecond))
				defer clear(targets[1])
				return ranks[1].Close(ctx)
			})...))
			if received[0] != sent[1] || received[1] > sent[0] {
				t.Fatalf("the ranks sent %v, and received %v", sent, received)
			}
			expectPath(t, ranks[0], 1, path)
		}
	})
}
