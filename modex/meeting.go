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

// A Meeting is one rank's part in a rendezvous. Each rank hands in a card, which is any short
// string of bytes, such as its packed record, and gets the cards of all ranks. Rank 0 calls
// Serve, and the others call Attend.
type Meeting struct {
	// Job tells this meeting from others. It is no secret.
	Job string
	// Key is the job's secret, which is never sent. It encrypts the cards.
	// Only a job of one rank can do without.
	Key        string
	Rank, Size int
	Card       []byte
	// KeyGrace, if positive, is how long Serve goes on after the first caller that
	// has another key. It then fails with ErrKey. Set it if the ranks may turn out
	// not to share their key. The price is that any caller can cut the wait short.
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
	// headStart is how long one address is tried before the next is tried too.
	headStart     = 50 * time.Millisecond
	maxRetryDelay = time.Second
)

// Attend looks for rank 0 at the addresses, the likeliest first, until it finds
// it, ctx ends, or the process runs out of file descriptors. It returns all
// cards, in order of rank.
func (m Meeting) Attend(ctx context.Context, dialer *net.Dialer, addrs ...string) ([][]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	if len(addrs) == 0 {
		return nil, errors.New("there is no address at which to look for rank 0: give at least one")
	}
	c := &client{Meeting: m, dialer: dialer}
	dialling, stop := context.WithCancel(ctx)
	defer stop()
	failures := syncx.Stagger(addrs, headStart, func(addr string) (failure error) {
		for delay := 5 * time.Millisecond; dialling.Err() == nil; delay = min(2*delay, maxRetryDelay) {
			err := c.call(dialling, addr)
			if err == nil {
				stop()
			} else if failure == nil || !expired(dialling) {
				// A call that the deadline cut short says less than an earlier one.
				failure = err
			}
			syncx.Sleep(dialling, delay)
		}
		return failure
	})
	if c.done {
		return c.cards, c.err
	}
	var tried []string
	for _, err := range failures[:min(len(failures), 4)] {
		if err != nil {
			tried = append(tried, err.Error())
		}
	}
	return nil, fmt.Errorf("rank 0 is missing (%s): %w", strings.Join(tried, "; "), context.Cause(ctx))
}

// expired reports whether ctx has ended. It looks at the deadline too, because a dialer
// has a timer of its own, which may fire before that of ctx.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// A client is the side of a meeting of any rank but 0. It calls several addresses at once.
type client struct {
	Meeting
	dialer *net.Dialer

	// mu guards the outcome. Several addresses may lead to rank 0, which must hear of
	// this rank only once, so a call holds mu from its request to the last answer.
	mu    sync.Mutex
	done  bool
	cards [][]byte
	err   error
}

// call tries one address. It returns an error if the address is worth another try, and
// nil once the client has its outcome, even if that is a failure.
func (c *client) call(ctx context.Context, addr string) error {
	conn, err := c.dialer.DialContext(ctx, "tcp", addr)
	if advice.OutOfDescriptors(err) {
		c.mu.Lock()
		defer c.mu.Unlock()
		// If another call has reached rank 0, its outcome stands.
		if !c.done {
			c.done = true
			c.err = fmt.Errorf("cannot call rank 0: %w", err)
		}
		return nil
	} else if err != nil {
		return err
	}
	defer syncx.CloseOnDone(ctx, conn)()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	theirs, err := readGreeting(conn)
	if err != nil {
		return fmt.Errorf("%s: %w", addr, err)
	}
	own := c.greeting()
	if theirs.job != own.job {
		return fmt.Errorf("%s: another job meets there", addr)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done {
		return nil
	}
	_ = conn.SetDeadline(time.Time{})
	sealed := c.seal(conn, theirs, own, false)
	if err := errors.Join(own.write(conn), sealed.send(c.request())); err != nil {
		return fmt.Errorf("%s: %w", addr, err)
	}
	missing := "" // is rank 0's latest word on who has yet to come
	for !c.done {
		var a answer
		switch err := sealed.receive(&a, c.Size*maxRequest); {
		case errors.Is(err, ErrKey):
			c.err = fmt.Errorf("rank 0 at %s: %w", addr, err)
		case err != nil && missing == "":
			return fmt.Errorf("%s: %w", addr, err)
		case err != nil && ctx.Err() != nil:
			c.err = fmt.Errorf("%s: %w", missing, context.Cause(ctx))
		case err != nil:
			c.err = fmt.Errorf("rank 0 at %s went away while %s: %w", addr, missing, err)
		case a.Refusal != "":
			c.err = fmt.Errorf("rank 0 at %s says: %.1000s", addr, a.Refusal)
		case a.Missing != "":
			missing = fmt.Sprintf("%.200s", a.Missing)
			continue
		case len(a.Cards) != c.Size:
			c.err = fmt.Errorf("rank 0 at %s sent %d cards for %d ranks", addr, len(a.Cards), c.Size)
		default:
			c.cards = a.Cards
		}
		c.done = true
	}
	return nil
}
