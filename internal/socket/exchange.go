package socket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/socket/lane"
)

// A step is a kind of message. A join goes like this, and a refusal may take the place of
// any message:
//
//	dialer                          acceptor
//	claim            ──────▶                    this connection is ours
//	                 ◀──────        answer      proof, and back ends
//	terms            ──────▶                    proof, and back ends
//	offer, verdict   ◀─────▶  offer, verdict    the board, once for each back end tried
//	offer, verdict   ◀─────▶  offer, verdict    the lane
type step string

const (
	stepClaim   step = "claim"
	stepAnswer  step = "answer"
	stepTerms   step = "terms"
	stepOffer   step = "offer"
	stepVerdict step = "verdict"
	stepRefusal step = "refusal"
	// stepGrow is no part of a join. With it, the acceptor asks for a lane to be replaced.
	stepGrow step = "grow"
)

var (
	errClosed       = errors.New("the connection is closed")
	errExported     = errors.New("the program is using the connection's descriptor")
	errUncounted    = errors.New("the program has had the connection's descriptor, and the kernel cannot say how much it has read")
	errUnknown      = errors.New("the process that shows a card for the address has accepted no such connection")
	errNotListening = errors.New("the process that shows a card for the address has closed its listener")
	errNoAnswer     = errors.New("one of the processes that show a card for the address has not answered")
	errNoSpare      = errors.New("the spare lane has expired")
)

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// A refusal ends a join.
type refusal struct {
	Kind string `json:"kind,omitempty"`
	Text string `json:"text"`
}

// refusalKinds are the errors that keep their identity in a refusal.
var refusalKinds = map[string]error{
	"unknown": errUnknown, "closed": errNotListening, "late": errNoAnswer, "spare": errNoSpare, "refused": handshake.ErrRefused,
}

// A peerError is a refusal that has been received.
type peerError refusal

func (e peerError) Error() string { return fmt.Sprintf("the peer says: %.500s", e.Text) }
func (e peerError) Unwrap() error { return refusalKinds[e.Kind] }

// An exchange is one join's share of a link, which it holds. Its ID becomes that of the lane.
type exchange struct {
	link    *link
	id      lane.ID
	subject atomic.Pointer[Conn] // the connection, once that is known
	inbox   chan *message
	early   *message // is the next message, if it has been taken from inbox already
	over    bool     // the peer expects no further message
}

// mostAhead is how many messages an end may send before it must wait for one.
const mostAhead = 3

// newExchangeLocked needs a holder of the link, or a link that has not ended.
func (l *link) newExchangeLocked(id lane.ID) *exchange {
	e := &exchange{link: l, id: id, inbox: make(chan *message, mostAhead)}
	l.holders.Add(1)
	l.joins[id] = e
	return e
}

// beginJoin is for the dialer.
func (l *link) beginJoin() (*exchange, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return nil, context.Cause(l.ctx)
	}
	for {
		l.lastID = l.lastID%lane.MaxID + 1
		if l.joins[l.lastID] == nil && l.lanes[l.lastID] == nil {
			return l.newExchangeLocked(l.lastID), nil
		}
	}
}

func (e *exchange) close() {
	l := e.link
	l.mu.Lock()
	delete(l.joins, e.id)
	l.mu.Unlock()
	l.letGo()
}

func (e *exchange) deliver(m *message) error {
	select {
	case e.inbox <- m:
		return nil
	default:
		return frame.Errorf("it sends messages out of turn")
	}
}

func (e *exchange) send(step step, body any) { e.link.send(e.id, step, body) }

// receive waits for the next message, for as long as the link lasts. A peer that is stopped
// costs nothing meanwhile, because the connection works without the join.
func (e *exchange) receive(want step, body any) error {
	m, err := e.next()
	if err != nil {
		return err
	}
	if m.Step == stepRefusal {
		e.over = true
		var r peerError
		if err = json.Unmarshal(m.Body, &r); err == nil {
			return r
		}
	} else if m.Step != want {
		err = fmt.Errorf("%.20q has come instead", m.Step)
	} else {
		err = json.Unmarshal(m.Body, body)
	}
	if err != nil {
		e.link.end(lane.Unlinked, frame.Errorf("its %s is not valid: %w", want, err))
		return context.Cause(e.link.ctx)
	}
	return nil
}

// awaitMessage reports whether receive would return at once, or comes to within the limit.
func (e *exchange) awaitMessage(limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case e.early = <-e.inbox:
	case <-e.link.ctx.Done():
	case <-timer.C:
		return false
	}
	return true
}

// isRefusedAlready reports whether the next message has come, and ends the join.
func (e *exchange) isRefusedAlready() bool {
	select {
	case e.early = <-e.inbox:
		return e.early.Step == stepRefusal
	default:
		return false
	}
}

// next prefers a message to the link's end, which may have followed it.
func (e *exchange) next() (*message, error) {
	if m := e.early; m != nil {
		e.early = nil
		return m, nil
	}
	select {
	case m := <-e.inbox:
		return m, nil
	case <-e.link.ctx.Done():
	}
	select {
	case m := <-e.inbox:
		return m, nil
	default:
		return nil, context.Cause(e.link.ctx)
	}
}

// refuse tells the peer why the join has failed, unless it knows.
func (e *exchange) refuse(err error) {
	if e.over {
		return
	}
	r := refusal{Text: err.Error()}
	for kind, cause := range refusalKinds {
		if errors.Is(err, cause) {
			r.Kind = kind
		}
	}
	e.send(stepRefusal, r)
}
