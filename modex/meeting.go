package modex

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

// The limits of a Meeting.
const (
	MaxRanks = 4096
	MaxCard  = 32 << 10
)

// A Meeting is one rank's part in a rendezvous, at which each rank hands in a
// card, such as its packed record, and gets those of all ranks. Rank 0 calls
// Serve, and the others Attend.
type Meeting struct {
	// Job tells this meeting from others. It is no secret.
	Job string
	// Key is the job's secret, which is never sent. It encrypts the cards.
	// Only a job of one rank can do without.
	Key        string
	Rank, Size int
	Card       []byte
	// KeyGrace, if positive, is how long Serve goes on after the first caller
	// with another key. It then fails with ErrKey. That suits a key which the
	// ranks may turn out not to share, but lets a stranger cut the wait short.
	KeyGrace time.Duration
}

func (m Meeting) request() request { return request{m.Rank, m.Size, m.Card} }

func (m Meeting) check() error {
	if m.Key == "" && m.Size > 1 {
		return errors.New("the meeting has no key, so anyone could take a rank's place: give all ranks the same random Key")
	}
	return m.request().check()
}

func (r request) check() error {
	switch {
	case r.Size < 1 || r.Size > MaxRanks:
		return fmt.Errorf("a job of %d ranks: there can be from 1 to %d", r.Size, MaxRanks)
	case r.Rank < 0 || r.Rank >= r.Size:
		return fmt.Errorf("there is no rank %d in a job of %d: they count from 0", r.Rank, r.Size)
	case len(r.Card) == 0 || len(r.Card) > MaxCard:
		return fmt.Errorf("a card of %d bytes: it can have from 1 to %d", len(r.Card), MaxCard)
	}
	return nil
}

const (
	// headStart is what each address has on the next.
	headStart = 50 * time.Millisecond
	maxPause  = time.Second
)

// Attend looks for rank 0 at the addresses, the likeliest first, until it finds
// it, ctx ends, or the process runs out of file descriptors. It returns all
// cards, in order of rank.
func (m Meeting) Attend(ctx context.Context, dialer *net.Dialer, addrs ...string) ([][]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	} else if len(addrs) == 0 {
		return nil, errors.New("there is no address at which to look for rank 0: give at least one")
	}
	s := &search{Meeting: m, dialer: dialer}
	searching, stop := context.WithCancel(ctx)
	defer stop()
	failures := make([]error, len(addrs))
	var all sync.WaitGroup
	for i, addr := range addrs {
		all.Go(func() {
			wait := time.Duration(i) * headStart
			for retry := 5 * time.Millisecond; syncx.Sleep(searching, wait); retry = min(2*retry, maxPause) {
				if err := s.call(searching, addr); err == nil {
					stop()
				} else if failures[i] == nil || !ended(searching) {
					failures[i] = err
				}
				wait = retry
			}
		})
	}
	all.Wait()
	if s.over {
		return s.cards, s.err
	}
	var tried []string
	for _, err := range failures[:min(len(failures), 4)] {
		if err != nil {
			tried = append(tried, err.Error())
		}
	}
	return nil, fmt.Errorf("rank 0 is missing (%s): %w", strings.Join(tried, "; "), context.Cause(ctx))
}

// ended does not wait for ctx's timer, which a dialer's own may be ahead of.
func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// A search is one rank's attempts to attend.
type search struct {
	Meeting
	dialer *net.Dialer

	// Several addresses may lead to rank 0, and it must hear of this rank once.
	mu    sync.Mutex
	over  bool
	cards [][]byte
	err   error
}

// fail ends the search. If another call has reached rank 0, that one decides.
func (s *search) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over {
		s.over, s.err = true, err
	}
}

// call returns nil once the search is over, for better or worse.
func (s *search) call(ctx context.Context, addr string) error {
	conn, err := s.dialer.DialContext(ctx, "tcp", addr)
	if advice.OutOfDescriptors(err) {
		s.fail(fmt.Errorf("cannot call rank 0: %w", err))
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(strangerTimeout))
	theirs, err := readGreeting(conn)
	if err != nil {
		return fmt.Errorf("%s: %w", addr, err)
	}
	own := s.greeting()
	if theirs.job != own.job {
		return fmt.Errorf("%s: another job meets there", addr)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return nil
	}
	_ = conn.SetDeadline(time.Time{})
	c := s.seal(conn, theirs, own, false)
	if err := errors.Join(own.write(conn), c.send(s.request())); err != nil {
		return fmt.Errorf("%s: %w", addr, err)
	}
	for missing := ""; ; {
		var a answer
		switch err := c.receive(&a, s.Size*maxRequest); {
		case errors.Is(err, ErrKey):
			s.err = fmt.Errorf("rank 0 at %s: %w", addr, err)
		case err != nil && missing == "":
			return fmt.Errorf("%s: %w", addr, err)
		case err != nil && ctx.Err() != nil:
			s.err = fmt.Errorf("%s: %w", missing, context.Cause(ctx))
		case err != nil:
			s.err = fmt.Errorf("rank 0 at %s went away while %s: %w", addr, missing, err)
		case a.Refusal != "":
			s.err = fmt.Errorf("rank 0 at %s says: %.1000s", addr, a.Refusal)
		case a.Missing != "":
			missing = fmt.Sprintf("%.200s", a.Missing)
			continue
		case len(a.Cards) != s.Size:
			s.err = fmt.Errorf("rank 0 at %s sent %d cards for %d ranks", addr, len(a.Cards), s.Size)
		default:
			s.cards = a.Cards
		}
		s.over = true
		return nil
	}
}
