package modex

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/internal/base/admission"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	// maxStrangers is how many callers beyond the job's size may have yet to
	// prove themselves. One more drops the oldest.
	maxStrangers = 128
	// maxAnswers is how many ranks are sent the cards at once. Each takes a copy of
	// its own, which for thousands of ranks is megabytes.
	maxAnswers = 32
	// newsInterval is how soon the waiting ranks hear who is still missing.
	newsInterval = 100 * time.Millisecond
)

// A server is rank 0's side of a meeting.
type server struct {
	Meeting
	// open ends when all have come or rank 0 gives up, and lasts when the
	// last answers may take no longer.
	open, lasts context.Context
	end         context.CancelCauseFunc
	answering   chan struct{}
	// pending counts the connections that are open and not yet admitted.
	pending atomic.Int32
	// wrongKey starts KeyGrace.
	wrongKey chan struct{}

	mu      sync.Mutex
	cards   [][]byte
	present int
	refused error // why the last caller of this job was turned away
}

// Serve waits until all other ranks have called, or ctx ends. It returns all
// cards, in order of rank, and closes the listeners. A caller that is refused
// does not end the meeting, except as KeyGrace says. Serve holds a connection to
// each rank, and fails early if it has too few file descriptors for that.
func (m Meeting) Serve(ctx context.Context, listeners ...net.Listener) ([][]byte, error) {
	var all sync.WaitGroup
	hangUp := func() {
		for _, listener := range listeners {
			listener.Close()
		}
		all.Wait()
	}
	if err := m.check(); err != nil || m.Size == 1 {
		hangUp()
		if err != nil {
			return nil, err
		}
		return [][]byte{m.Card}, nil
	}
	s := &server{
		Meeting: m, cards: make([][]byte, m.Size), present: 1,
		answering: make(chan struct{}, maxAnswers), wrongKey: make(chan struct{}, 1),
	}
	s.cards[0] = m.Card
	s.open, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	var cut context.CancelFunc
	s.lasts, cut = context.WithCancel(context.Background())
	defer cut()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, cut) })()

	strangers := admission.New(s.Size+maxStrangers, 0)
	for _, listener := range listeners {
		all.Go(func() {
			for conn := s.accept(listener); conn != nil; conn = s.accept(listener) {
				stay, leave := strangers.Enter(s.open)
				all.Go(func() { s.answer(stay, leave, conn) })
			}
		})
	}
	s.wait()
	hangUp()
	switch {
	case s.present == s.Size:
		return s.cards, nil
	case advice.OutOfDescriptors(s.refused):
		return nil, fmt.Errorf("%s: %w", s.missing(), s.refused)
	case errors.Is(s.refused, ErrKey) && errors.Is(context.Cause(s.open), ErrKey):
		return nil, fmt.Errorf("%s, and a call was refused: %w", s.missing(), s.refused)
	}
	return nil, fmt.Errorf("%s: %w", s.failure(), context.Cause(s.open))
}

// wait returns when the meeting is no longer open.
func (s *server) wait() {
	select {
	case <-s.open.Done():
	case <-s.wrongKey:
		syncx.Sleep(s.open, s.KeyGrace)
		s.end(ErrKey)
	}
}

// accept returns the next caller, or nil when the meeting is no longer open.
func (s *server) accept(listener net.Listener) net.Conn {
	// A pending caller may yet free a descriptor, or be the last rank. Without
	// one, a second failure shows that none has just done so either.
	wasStuck := false
	for s.open.Err() == nil {
		conn, err := listener.Accept()
		if err == nil {
			s.pending.Add(1)
			return conn
		}
		s.refuse(err)
		stuck := advice.OutOfDescriptors(err) && s.pending.Load() == 0
		if stuck && wasStuck {
			s.end(err)
		}
		wasStuck = stuck
		syncx.Sleep(s.open, headStart)
	}
	return nil
}

func (s *server) refuse(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() == nil {
		s.refused = why
	}
}

// hear returns the request of a caller that has the key.
func (s *server) hear(stay context.Context, conn net.Conn) (c *sealed, r request, err error) {
	defer context.AfterFunc(stay, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(strangerTimeout))
	own := s.greeting()
	if err := own.write(conn); err != nil {
		return nil, r, err
	}
	theirs, err := readGreeting(conn)
	if err != nil {
		return nil, r, err
	}
	c = s.seal(conn, own, theirs, true)
	if err = c.receive(&r, maxRequest); errors.Is(err, ErrKey) {
		s.refuse(fmt.Errorf("%v: %w", conn.RemoteAddr(), err))
		c.refuseKey()
		if s.KeyGrace > 0 {
			syncx.Notify(s.wrongKey)
		}
	}
	return c, r, errors.Join(err, conn.SetDeadline(time.Time{}))
}

func (s *server) answer(stay context.Context, leave func(), conn net.Conn) {
	settle := sync.OnceFunc(func() { s.pending.Add(-1) })
	defer settle()
	defer conn.Close()
	defer context.AfterFunc(s.lasts, func() { conn.Close() })()
	c, r, err := s.hear(stay, conn)
	leave()
	if err != nil {
		return
	}
	if err := s.admit(r); err != nil {
		s.refuse(fmt.Errorf("%v: %w", conn.RemoteAddr(), err))
		_ = c.send(answer{Refusal: err.Error()})
		return
	}
	settle()
	// A caller has no more to say, so a read ends only when it has gone.
	there, gone := context.WithCancel(s.open)
	go func() {
		defer gone()
		_, _ = conn.Read(make([]byte, 1))
	}()
	for told := ""; there.Err() == nil; syncx.Sleep(there, newsInterval) {
		if news := s.missing(); news != told && news != "" {
			told, _ = news, c.send(answer{Missing: news})
		}
	}
	if cards := s.leave(r.Rank); cards != nil {
		s.answering <- struct{}{}
		_ = c.send(answer{Cards: cards})
		<-s.answering
	} else {
		_ = c.send(answer{Refusal: "it has given up: " + s.failure()})
	}
}

func (s *server) admit(r request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := r.check(); err != nil {
		return err
	}
	switch {
	case s.open.Err() != nil:
		return errors.New("the meeting is over")
	case r.Size != s.Size:
		return fmt.Errorf("rank %d counts %d ranks, and rank 0 counts %d: give all the same size", r.Rank, r.Size, s.Size)
	case s.cards[r.Rank] != nil:
		return fmt.Errorf("there is a rank %d already: give each process a rank of its own", r.Rank)
	}
	s.cards[r.Rank] = r.Card
	s.present++
	if s.present == s.Size {
		s.end(nil)
	}
	return nil
}

// leave returns all cards if all ranks have come. While the meeting is open, it
// frees the rank's place.
func (s *server) leave(rank int) [][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.present == s.Size {
		return s.cards
	} else if s.open.Err() == nil {
		s.cards[rank] = nil
		s.present--
	}
	return nil
}

func (s *server) missing() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ranks []string
	for rank := 0; rank < s.Size && len(ranks) < 16; rank++ {
		if s.cards[rank] == nil {
			ranks = append(ranks, strconv.Itoa(rank))
		}
	}
	list := strings.Join(ranks, ", ")
	switch n := s.Size - s.present; {
	case n == 0:
		return ""
	case n == 1:
		return "rank " + list + " is missing"
	case n > len(ranks):
		list += fmt.Sprintf(" and %d more", n-len(ranks))
	}
	return "ranks " + list + " are missing"
}

func (s *server) failure() string {
	text := s.missing()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	// The ranks need the cure too: mpirun may end rank 0 before it has said a word.
	case errors.Is(s.refused, syscall.EMFILE):
		text += fmt.Sprintf(": %v (rank 0 needs a descriptor for each rank: raise its ulimit -n)", s.refused)
	case s.refused != nil:
		text += fmt.Sprintf(" (a call was refused: %v)", s.refused)
	}
	return text
}
