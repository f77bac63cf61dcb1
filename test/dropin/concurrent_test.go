package dropin

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// A flow is one direction of a connection, with a goroutine at each end.
type flow struct {
	from, to conn
	first    int // its offset in the text
	stop     atomic.Bool
	pause    atomic.Bool // keeps the reader from reading
	failed   atomic.Bool
}

// run checks every byte, and that the stream ends where the writer has ended it.
func (f *flow) run(writes, reads *rand.Rand) error {
	sent, received := f.first, f.first
	fail := func(err error) error {
		if err != nil {
			f.failed.Store(true)
			f.from.Close()
			f.to.Close()
		}
		return err
	}
	err := Together(
		func() error { return fail(f.write(writes, &sent)) },
		func() error { return fail(f.read(reads, &received)) },
	)
	if err == nil && sent != received {
		return fmt.Errorf("%d bytes were written, and %d read", sent-f.first, received-f.first)
	}
	return err
}

func (f *flow) write(random *rand.Rand, offset *int) error {
	for calls := 0; !f.stop.Load(); calls++ {
		call := plainWrite
		if calls > 100 && random.IntN(8) == 0 {
			call = pick(random, writeCalls)
		}
		n, err := call.do(f.from, text(*offset, someSize(random, 100<<10)))
		*offset += n
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("%s: %w", call.name, err)
		}
		if random.IntN(8) == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	return f.from.CloseWrite()
}

func (f *flow) read(random *rand.Rand, offset *int) error {
	buffer := make([]byte, 200<<10)
	for {
		for f.pause.Load() && !f.stop.Load() {
			time.Sleep(time.Millisecond)
		}
		call := plainRead
		if *offset > f.first+100 && random.IntN(4) == 0 {
			call = pick(random, readCalls)
		}
		n, err := call.do(f.to, buffer[:someSize(random, len(buffer))])
		if err := checkText(*offset, buffer[:n]); err != nil {
			return fmt.Errorf("%s: %w", call.name, err)
		}
		*offset += n
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("%s: %w", call.name, err)
		}
	}
}

// meddle makes the calls that other goroutines may make during reads and writes.
func (f *flow) meddle(random *rand.Rand) error {
	for ; !f.stop.Load(); time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond) {
		var err error
		switch random.IntN(4) {
		case 0:
			err = Second(socketType(f.from))
		case 1:
			err = f.from.SetDeadline(time.Now().Add(time.Duration(random.IntN(200)) * time.Microsecond))
			time.Sleep(300 * time.Microsecond)
			err = errors.Join(err, f.from.SetDeadline(time.Time{}))
		default:
			status(f.from)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestEveryByteArrivesWhileThePathChanges(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
		cfg.RingSize = scriptRing
		cfg = private(cfg)
		random := seed.Random(t)
		fork := func() *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }
		l := listen(t, cfg)
		var flows []*flow
		var steps []func() error
		for range 2 {
			a, b := dial(t, cfg, l.Addr().String()), accept(t, l)
			for _, f := range []*flow{{from: a, to: b}, {from: b, to: a}} {
				f.first = random.IntN(textPeriod)
				writes, reads, others := fork(), fork(), fork()
				flows = append(flows, f)
				steps = append(steps, func() error { return f.run(writes, reads) }, func() error { return f.meddle(others) })
			}
		}
		outcome := make(chan error, 1)
		go func() { outcome <- Together(steps...) }()
		defer func() {
			for _, f := range flows {
				f.stop.Store(true)
			}
			Check(t, <-outcome)
		}()

		// awaitBytes waits until each flow's reader has had so many more bytes by one path.
		awaitBytes := func(what string, n uint64, path func(xensock.Status) uint64) {
			for _, f := range flows {
				before := path(status(f.to))
				Eventually(t, what, func() bool { return f.failed.Load() || path(status(f.to)) >= before+n })
				if f.failed.Load() {
					t.FailNow()
				}
			}
		}
		shared := func(s xensock.Status) uint64 { return s.SharedBytes.Received }
		for round := range 6 {
			awaitBytes("bytes come through shared memory", 2*scriptRing, shared)
			switch {
			case round%3 == 0:
				f := pick(random, flows)
				before := status(f.from).TCPBytes.Sent
				f.pause.Store(true)
				Eventually(t, "the writer goes on over TCP", func() bool { return f.failed.Load() || status(f.from).TCPBytes.Sent > before+scriptRing })
				f.pause.Store(false)
			case round%3 == 1 && cfg.Region != "":
				Check(t, grant.DrainRegion(cfg.Region, [16]byte{}))
				for _, f := range flows {
					Eventually(t, "the drain has taken effect", func() bool { return f.failed.Load() || !status(f.from).Shared })
				}
				Check(t, grant.ResumeRegion(cfg.Region, [16]byte{}))
			case endLinks(l) == 0:
				t.Fatal("found no link to end")
			}
		}
		awaitBytes("bytes come through shared memory again", 2*scriptRing, shared)
	})
}
