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
	// maxHandshakes is how many callers, beyond the job's size, may be in their
	// handshake at once. One more evicts the oldest.
	maxHandshakes = 128
	// maxAnswers is how many ranks are sent the cards at once. Each takes a copy of
	// its own, which for thousands of ranks is megabytes.
	maxAnswers = 32
	// progressInterval is how soon the waiting ranks hear who is still missing.
	progressInterval = 100 * time.Millisecond
)

// A server is rank 0's side of a meeting. It has a goroutine for each listener, and one
// for each connection.
type server struct {
	Meeting
	*roster
	// hangUp ends a second after Serve's context, which gives the last answers time to leave.
	hangUp context.Context
	// answering has a token for each rank that is being sent the cards.
	answering chan struct{}
	// pending counts the connections that are open and not yet admitted.
	pending atomic.Int32
	// wrongKey is notified to start KeyGrace.
	wrongKey chan struct{}
}

// Serve waits until all other ranks have called, or ctx ends. It returns all
// cards, in order of rank, and closes the listeners. A caller that is refused
// does not end the meeting, except as KeyGrace says. Serve holds a connection to
// each rank, and fails early if it has too few file descriptors for that.
func (m Meeting) Serve(ctx context.Context, listeners ...net.Listener) ([][]byte, error) {
	closeListeners := sync.OnceFunc(func() {
		for _, listener := range listeners {
			listener.Close()
		}
	})
	defer closeListeners()
	if err := m.check(); err != nil {
		return nil, err
	}
	if m.Size == 1 {
		return [][]byte{m.Card}, nil
	}
	hangUp, hangUpNow := context.WithCancel(context.Background())
	defer hangUpNow()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, hangUpNow) })()
	s := &server{
		Meeting: m, roster: newRoster(ctx, m.Size, m.Card), hangUp: hangUp,
		answering: make(chan struct{}, maxAnswers), wrongKey: make(chan struct{}, 1),
	}

	handshakes := admission.New(s.Size+maxHandshakes, 0)
	var running sync.WaitGroup
	for _, listener := range listeners {
		running.Go(func() {
			for conn := s.accept(listener); conn != nil; conn = s.accept(listener) {
				admitted, leave := handshakes.Enter(s.open)
				running.Go(func() { s.serve(admitted, leave, conn) })
			}
		})
	}
	select {
	case <-s.open.Done():
	case <-s.wrongKey:
		syncx.Sleep(s.open, s.KeyGrace)
		s.end(ErrKey)
	}
	closeListeners()
	running.Wait()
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

// accept returns the next caller, or nil when the meeting is no longer open.
func (s *server) accept(listener net.Listener) net.Conn {
	// Running out of descriptors is final only if no connection is pending, since that
	// may yet free one, or be the last rank. It takes two such failures in a row,
	// because a pending connection may have ended just after the first.
	wasStuck := false
	for s.open.Err() == nil {
		conn, err := listener.Accept()
		if err == nil {
			s.pending.Add(1)
			return conn
		}
		s.recordRefusal(err)
		stuck := advice.OutOfDescriptors(err) && s.pending.Load() == 0
		if stuck && wasStuck {
			s.end(err)
		}
		wasStuck = stuck
		syncx.Sleep(s.open, headStart)
	}
	return nil
}

// handshake returns the request of a caller that has the key. It gives up when ctx ends.
func (s *server) handshake(ctx context.Context, conn net.Conn) (sealed *sealedConn, r request, err error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	own := s.greeting()
	if err := own.write(conn); err != nil {
		return nil, r, err
	}
	theirs, err := readGreeting(conn)
	if err != nil {
		return nil, r, err
	}
	sealed = s.seal(conn, own, theirs, true)
	err = sealed.receive(&r, maxRequest)
	if errors.Is(err, ErrKey) {
		s.recordRefusal(fmt.Errorf("%v: %w", conn.RemoteAddr(), err))
		sealed.refuseKey()
		if s.KeyGrace > 0 {
			syncx.Notify(s.wrongKey)
		}
	}
	return sealed, r, errors.Join(err, conn.SetDeadline(time.Time{}))
}

// serve deals with one connection. admitted and leave are its slot among the handshakes.
func (s *server) serve(admitted context.Context, leave func(), conn net.Conn) {
	endPending := sync.OnceFunc(func() { s.pending.Add(-1) })
	defer endPending()
	defer syncx.CloseOnDone(s.hangUp, conn)()
	sealed, r, err := s.handshake(admitted, conn)
	leave()
	if err != nil {
		return
	}
	if err := s.admit(r); err != nil {
		s.recordRefusal(fmt.Errorf("%v: %w", conn.RemoteAddr(), err))
		_ = sealed.send(answer{Refusal: err.Error()})
		return
	}
	endPending()
	// A caller has no more to say, so a read ends only when it has gone.
	waiting, stop := context.WithCancel(s.open)
	go func() {
		defer stop()
		_, _ = conn.Read(make([]byte, 1))
	}()
	for told := ""; waiting.Err() == nil; syncx.Sleep(waiting, progressInterval) {
		if missing := s.missing(); missing != told && missing != "" {
			told = missing
			_ = sealed.send(answer{Missing: missing})
		}
	}
	if cards := s.leave(r.Rank); cards != nil {
		s.answering <- struct{}{}
		_ = sealed.send(answer{Cards: cards})
		<-s.answering
	} else {
		_ = sealed.send(answer{Refusal: "it has given up: " + s.failure()})
	}
}

// A roster is rank 0's list of the ranks that have come.
type roster struct {
	// open ends when all ranks have come, or when rank 0 gives up by calling end.
	open context.Context
	end  context.CancelCauseFunc

	mu      sync.Mutex
	cards   [][]byte // by rank, and nil for one that is missing
	present int
	refused error // is why the last caller of this job was turned away
}

func newRoster(ctx context.Context, size int, ownCard []byte) *roster {
	r := &roster{cards: make([][]byte, size), present: 1}
	r.cards[0] = ownCard
	r.open, r.end = context.WithCancelCause(ctx)
	return r
}

func (r *roster) recordRefusal(why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open.Err() == nil {
		r.refused = why
	}
}

// admit enters a rank, and ends the meeting if that was the last.
func (r *roster) admit(q request) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := q.check(); err != nil {
		return err
	}
	switch {
	case r.open.Err() != nil:
		return errors.New("the meeting is over")
	case q.Size != len(r.cards):
		return fmt.Errorf("rank %d counts %d ranks, and rank 0 counts %d: give all the same size", q.Rank, q.Size, len(r.cards))
	case r.cards[q.Rank] != nil:
		return fmt.Errorf("there is a rank %d already: give each process a rank of its own", q.Rank)
	}
	r.cards[q.Rank] = q.Card
	r.present++
	if r.present == len(r.cards) {
		r.end(nil)
	}
	return nil
}

// leave returns all cards if all ranks have come. Otherwise, while the meeting is open,
// it frees the rank for another caller.
func (r *roster) leave(rank int) [][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.present == len(r.cards) {
		return r.cards
	} else if r.open.Err() == nil {
		r.cards[rank] = nil
		r.present--
	}
	return nil
}

// missing names the ranks that have not come, or returns "" if all have.
func (r *roster) missing() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ranks []string
	for rank := 0; rank < len(r.cards) && len(ranks) < 16; rank++ {
		if r.cards[rank] == nil {
			ranks = append(ranks, strconv.Itoa(rank))
		}
	}
	list := strings.Join(ranks, ", ")
	switch n := len(r.cards) - r.present; {
	case n == 0:
		return ""
	case n == 1:
		return "rank " + list + " is missing"
	case n > len(ranks):
		list += fmt.Sprintf(" and %d more", n-len(ranks))
	}
	return "ranks " + list + " are missing"
}

// failure says who is missing, and why the last caller was refused.
func (r *roster) failure() string {
	text := r.missing()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	// The other ranks print this, since mpirun may end rank 0 before it has said a word.
	// So the cure names rank 0, where that of package advice would say "this process".
	case errors.Is(r.refused, syscall.EMFILE):
		text += fmt.Sprintf(": %v (rank 0 needs a descriptor for each rank: raise its ulimit -n)", r.refused)
	case r.refused != nil:
		text += fmt.Sprintf(" (a call was refused: %v)", r.refused)
	}
	return text
}
