package btl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
)

var awkwardSizes = []int{0, 1, 52, 53, 4096, 32 << 10, 32<<10 + 1, 0, 1<<20 + 3, 7}

func TestMessagesOfAnySize(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		a, b := pair(t, settings)
		Check(t, talk(bounded(t), a, b, append(awkwardSizes, link.MaxMessage+1, 1)...))
		expectPath(t, a, 1, path)
		expectPath(t, b, 0, path)
	})
}

func TestSmallRingsAndOddLimits(t *testing.T) {
	ranks := joinAll(t, configs("ring_size=4k;eager_limit=16M", "ring_size=4k;eager_limit=128")...)
	Check(t, talk(bounded(t), ranks[0], ranks[1], append(awkwardSizes, slices.Repeat([]int{256 << 10, 129}, 6)...)...))
	expectPath(t, ranks[0], 1, PathShared)
}

func TestSelf(t *testing.T) {
	r, ctx := joinAll(t, configs("")...)[0], bounded(t)
	sizes := append(slices.Repeat([]int{30000}, 100), awkwardSizes...)
	Check(t, Together(func() error { return sendAll(ctx, r, 0, sizes...) }, func() error { return recvAll(ctx, r, Any, sizes...) }))
	request := r.StartSend(0, 0, content(0, 1<<20))
	Check(t, recvAll(ctx, r, 0, 1<<20), request.Wait(ctx))

	target, got := make([]byte, 1<<20), make([]byte, 1<<20)
	key := r.Register(target)
	Check(t, r.Put(ctx, 0, key, 0, content(1, 1<<20)), r.Get(ctx, 0, key, 0, got))
	if !bytes.Equal(got, content(1, 1<<20)) {
		t.Error("the bytes came back wrong")
	}
	expectPath(t, r, 0, PathSelf)
	expect(t, r.Send(ctx, 1, 0, nil), nil, "no rank 1")
}

func TestStartedSendsGoWithoutTheSender(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		a, b := pair(t, settings)
		sizes := slices.Concat(slices.Repeat([]int{20000, 100000, 8}, 70), awkwardSizes)
		var requests []Request
		for i, size := range sizes {
			requests = append(requests, a.StartSend(1, Tag(i), content(i, size)))
		}
		ctx := bounded(t)
		Check(t, recvAll(ctx, b, Any, sizes...))
		for _, request := range requests {
			Check(t, request.Wait(ctx), request.Wait(ctx))
		}
		expectPath(t, a, 1, path)
	})
}

func TestShortBufferLosesNothing(t *testing.T) {
	a, b := pair(t, "")
	ctx, sizes := bounded(t), []int{10, 100000}
	Check(t, Together(func() error { return sendAll(ctx, a, 1, sizes...) }, func() error {
		for i, size := range sizes {
			buf := make([]byte, size)
			if m, err := b.Recv(ctx, 0, buf[1:]); !errors.Is(err, io.ErrShortBuffer) || m != (Message{0, Tag(i), size}) {
				return fmt.Errorf("too short: %+v, %v", m, err.Error())
			}
			if _, err := b.Recv(ctx, 0, buf); err != nil || !bytes.Equal(buf, content(i, size)) {
				return errors.Join(err, errors.New("the message is wrong"))
			}
		}
		return nil
	}))
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBoundedUnderASlowReceiver(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		for _, size := range []int{0, 30000, 8 << 20} {
			a, b := pair(t, settings)
			ctx := bounded(t)
			Check(t, talk(ctx, a, b, 1))
			before := heap()
			sizes := slices.Repeat([]int{size}, min(20000, 200<<20/(size+1)))
			var requests []Request
			for i := range sizes {
				requests = append(requests, a.StartSend(1, Tag(i), content(i, size)))
			}
			// A get is answered only after all that went before it has been taken in.
			expect(t, a.Get(ctx, 1, Key{}, 0, nil), ErrKey)
			expect(t, requests[len(requests)-1].Wait(within(t, 100*time.Millisecond)), context.DeadlineExceeded)
			if grown := heap() - before; grown > 6<<20 {
				t.Errorf("messages of %d bytes: the heap grew by %d", size, grown)
			}
			Check(t, recvAll(ctx, b, 0, sizes[:2]...))
			expectPath(t, a, 1, path)
		}
	})
}

// Each end cancels at random moments, and scribbles on its buffer afterwards.
func TestCancellingLosesNothing(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		a, b := pair(t, settings)
		sizes := slices.Repeat([]int{5, 1 << 20, 30000, 200000}, 8)
		ctx := bounded(t)
		persist := func(try func(context.Context) error) error {
			for limit := 20 * time.Microsecond; ; limit += limit / 4 {
				brief, cancel := context.WithTimeout(ctx, rand.N(limit))
				err := try(brief)
				cancel()
				if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
					return err
				}
			}
		}
		each := func(step func(ctx context.Context, i int, buf []byte) error) func() error {
			return func() (err error) {
				for i := 0; i < len(sizes) && err == nil; i++ {
					buf := make([]byte, sizes[i])
					err = persist(func(ctx context.Context) error { defer clear(buf); return step(ctx, i, buf) })
				}
				return err
			}
		}
		Check(t, Together(each(func(ctx context.Context, i int, buf []byte) error {
			copy(buf, content(i, len(buf)))
			return a.Send(ctx, 1, Tag(i), buf)
		}), each(func(ctx context.Context, i int, buf []byte) error {
			m, err := b.Recv(ctx, []int{0, Any}[i/4%2], buf)
			if err == nil && (m != Message{0, Tag(i), len(buf)} || !bytes.Equal(buf, content(i, len(buf)))) {
				return fmt.Errorf("message %d arrived wrong, as %+v", i, m)
			}
			return err
		})))
		Check(t, talk(ctx, a, b, 1))
		expectPath(t, a, 1, path)
	})
}

func TestManyGoroutinesAndRanks(t *testing.T) {
	const senders, each = 3, 40
	ranks, ctx := joinAll(t, configs("", "", "btl=tcp,self")...), bounded(t)
	size := func(tag Tag) int { return []int{8, 20000, 70000}[tag%3] }
	var steps []func() error
	got := make(chan [3]int, 9*senders*each)
	for _, r := range ranks {
		for n := range len(ranks) * senders {
			steps = append(steps, func() (err error) {
				for tag := Tag(n / 3 * each); tag < Tag(n/3*each+each) && err == nil; tag++ {
					err = r.Send(ctx, n%3, tag, content(int(tag), size(tag)))
				}
				return err
			}, func() error {
				buf := make([]byte, 70000)
				for range each {
					m, err := r.Recv(ctx, []int{n % 3, Any}[r.Rank()%2], buf)
					if err != nil || !bytes.Equal(buf[:m.Size], content(int(m.Tag), size(m.Tag))) {
						return errors.Join(err, fmt.Errorf("rank %d got %+v", r.Rank(), m))
					}
					got <- [3]int{m.From, r.Rank(), int(m.Tag)}
				}
				return nil
			})
		}
	}
	Check(t, Together(steps...))
	distinct := map[[3]int]bool{}
	for len(got) > 0 {
		distinct[<-got] = true
	}
	if len(distinct) != cap(got) {
		t.Errorf("%d different messages, want %d", len(distinct), cap(got))
	}
}

func TestPutAndGet(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		const size = 1 << 20
		a, b := pair(t, settings)
		ctx, target, got := bounded(t), make([]byte, size), make([]byte, size)
		key := b.Register(target)
		// The target never names the origin, and leaves a full window unreceived.
		Check(t, a.Put(ctx, 1, key, 0, content(0, size)))
		for range 100 {
			a.StartSend(1, 0, content(0, 30000))
		}
		Check(t, a.Put(ctx, 1, key, size-3, []byte("end")), a.Put(ctx, 1, key, size, nil), a.Get(ctx, 1, key, size, nil))

		expect(t, a.Put(ctx, 1, key, 1, got), ErrBounds, "rank 1 has 1048576")
		expect(t, a.Put(ctx, 1, key, size+1, nil), ErrBounds)
		expect(t, a.Get(ctx, 1, key, size-1, got[:2]), ErrBounds)
		expect(t, a.Get(ctx, 1, key, -1, got[:1]), ErrBounds)
		expect(t, a.Put(ctx, 1, Key{1}, 0, got), ErrKey, "rank 1")
		for limit := time.Microsecond; limit < 3*time.Millisecond; limit *= 2 {
			_ = a.Get(within(t, limit), 1, key, 0, got)
			clear(got)
		}

		want := append(slices.Clone(content(0, size-3)), "end"...)
		Check(t, Together(func() error { return a.Get(ctx, 1, key, 0, got[:99]) }, func() error { return a.Get(ctx, 1, key, 99, got[99:]) }))
		b.Deregister(key)
		if !bytes.Equal(got, want) || !bytes.Equal(target, want) {
			t.Error("the bytes are wrong")
		}
		expect(t, a.Get(ctx, 1, key, 0, got), ErrKey)
		expectPath(t, a, 1, path)
	})
}

func TestDeregisteringUnderAPut(t *testing.T) {
	a, b := pair(t, "")
	ctx, target := bounded(t), make([]byte, 4<<20)
	key := b.Register(target)
	Check(t, a.Put(ctx, 1, key, 0, nil))
	expect(t, Together(func() (err error) {
		for err == nil {
			err = a.Put(ctx, 1, key, 0, content(0, len(target)))
		}
		return err
	}, func() error {
		time.Sleep(5 * time.Millisecond)
		b.Deregister(key)
		clear(target)
		return nil
	}), ErrKey)
	if bytes.Count(target, []byte{0}) != len(target) {
		t.Error("the buffer was written after Deregister")
	}
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		a, b := pair(t, settings)
		ctx, sizes := bounded(t), []int{1, 1 << 20, 30000, 0}
		for i, size := range sizes {
			a.StartSend(1, Tag(i), content(i, size))
		}
		Check(t, Together(func() error { return a.Close(ctx) }, func() error { return recvAll(ctx, b, 0, sizes[:2]...) }))
		for tag := Tag(2); tag < 4; tag++ {
			if m := Must(b.Recv(ctx, 0, make([]byte, 30000))); m != (Message{0, tag, sizes[tag]}) {
				t.Errorf("after the close: %+v", m)
			}
		}
		expect(t, recvAll(ctx, b, 0, 1), ErrClosed, "rank 0 on ", "the peer has closed")
		expect(t, recvAll(ctx, b, Any, 1), ErrClosed, "no peer is left")
		expect(t, b.Send(ctx, 0, 0, nil), ErrClosed, "rank 0 on ")
		expect(t, a.Send(ctx, 1, 0, nil), ErrClosed, "this rank")
		expectPath(t, a, 1, path)
	})
}

func TestCloseNeverHangs(t *testing.T) {
	goroutines := runtime.NumGoroutine()
	t.Run("both have unreceived messages", func(t *testing.T) {
		a, b := pair(t, "")
		ctx := bounded(t)
		request := a.StartSend(1, 0, content(0, 1<<20))
		b.StartSend(0, 0, content(0, 1<<20))
		b.StartSend(1, 0, content(0, 1<<20))
		expect(t, Together(func() error { return a.Close(ctx) }, func() error { return b.Close(ctx) }), ErrClosed, "not all messages")
		expect(t, request.Wait(ctx), ErrClosed, "rank 1 on ")
	})
	t.Run("the context ends", func(t *testing.T) {
		a, b := pair(t, "")
		Check(t, talk(bounded(t), a, b, 1))
		a.StartSend(1, 0, content(0, 1<<20))
		expect(t, a.Close(within(t, 20*time.Millisecond)), context.DeadlineExceeded, "rank 1 on ")
		expect(t, b.Get(bounded(t), 0, Key{}, 0, nil), nil, "rank 0 on ")
	})
	t.Run("under blocked receives", func(t *testing.T) {
		a, _ := pair(t, "")
		ctx := bounded(t)
		time.AfterFunc(20*time.Millisecond, func() { _ = a.Close(ctx) })
		errs := make(chan error)
		for _, from := range []int{0, 1, 1, Any} {
			go func() { errs <- recvAll(ctx, a, from, 1) }()
		}
		for range 4 {
			expect(t, <-errs, ErrClosed, "this rank")
		}
	})
	for ctx := bounded(t); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("%d goroutines are left of %d", runtime.NumGoroutine(), goroutines)
		}
	}
}

func TestIdleRanksSleep(t *testing.T) {
	const idle = 400 * time.Millisecond
	used := func() time.Duration {
		var usage syscall.Rusage
		Check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	a, b := pair(t, "")
	Check(t, talk(bounded(t), a, b, 1))
	runtime.GC()
	ctx, before := within(t, idle), used()
	expect(t, Together(
		func() error { return recvAll(ctx, a, 1, 1) }, func() error { return recvAll(ctx, a, Any, 1) },
		func() error { return sendAll(ctx, a, 1, 1<<20) }), context.DeadlineExceeded)
	if busy := used() - before; busy > idle/4 {
		t.Errorf("%v of CPU in %v of waiting", busy, idle)
	}
}

func TestPingPongDoesNotAllocate(t *testing.T) {
	a, b := pair(t, "")
	ctx, here, there := bounded(t), make([]byte, 8), make([]byte, 8)
	// One goroutine plays both, so that neither ever sleeps.
	round := func() {
		for range 1000 {
			if a.Send(ctx, 1, 0, here) != nil || Must(b.Recv(ctx, 0, there)).Size != 8 || b.StartSend(0, 0, there).Wait(ctx) != nil || Must(a.Recv(ctx, Any, here)).Size != 8 {
				t.Fatal("a round failed")
			}
		}
	}
	// The links' own goroutines allocate now and then.
	if n := testing.AllocsPerRun(10, round); n > 100 {
		t.Errorf("%v allocations in 1000 rounds", n)
	}
	expectPath(t, a, 1, PathShared)
}
