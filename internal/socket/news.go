package socket

import (
	"context"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/link/wait"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/socket/lane"
)

// news is a link's board, and the state of its reading. The methods in this file are for
// holders of the link.
type news struct {
	board    atomic.Pointer[lane.Board]
	made     chan struct{} // is closed once there is a board
	polling  atomic.Bool   // a goroutine is spinning on the board, and will arm it afterwards
	doubting atomic.Bool   // a goroutine is polling it because wake-ups may be getting lost

	stillTicks atomic.Int32 // for how many ticks the peer's pulse has not changed
	lastPulse  uint64       // belongs to the hub's goroutine
}

// setBoard takes over the pair, unless it reports false because there is a board already.
func (l *link) setBoard(pair *rings.Pair) bool {
	if !l.news.board.CompareAndSwap(nil, lane.NewBoard(pair)) {
		return false
	}
	close(l.news.made)
	if pair.Events != nil {
		l.holders.Add(1)
		go l.serveEvents(pair.Events)
	}
	return true
}

// serveEvents takes the wake-ups that come through the back end.
func (l *link) serveEvents(events shm.Events) {
	defer l.letGo()
	interrupted := make(chan struct{})
	context.AfterFunc(l.ctx, func() {
		events.Interrupt()
		close(interrupted)
	})
	for l.ctx.Err() == nil {
		events.Wait()
		l.woken()
	}
	<-interrupted
}

// post tells the peer about one of its lanes.
func (l *link) post(id lane.ID, event lane.Event) {
	board := l.news.board.Load()
	if !board.Post(id, event) || l.endCause() != lane.Wanted {
		return
	}
	began := now()
	if events := board.Pair.Events; events != nil {
		events.Wake()
	} else {
		l.wire.sendWake()
	}
	wait.NoteWake(now() - began)
}

// woken follows a wake-up from the peer, which has used up the request for it.
func (l *link) woken() {
	board := l.news.board.Load()
	if board == nil {
		return
	}
	l.ReadNews()
	if !l.news.polling.Load() {
		board.Arm()
		l.ReadNews()
	}
}

// ReadNews wakes the calls that the peer has news for, and reports whether there was any.
func (l *link) ReadNews() bool {
	board := l.news.board.Load()
	if !board.HasNews() {
		return false
	}
	missed := board.Read(func(id lane.ID, event lane.Event) {
		if s := l.lane(id); s != nil {
			s.hear(event)
		}
	})
	if missed {
		l.tellAll()
	}
	return true
}

func (l *link) tellAll() {
	for _, s := range l.allLanes() {
		s.hearAll()
	}
}

// BeginPolling promises to call ReadNews often, and then EndPolling.
func (l *link) BeginPolling() {
	l.news.polling.Store(true)
	l.news.board.Load().Disarm()
}

// EndPolling leaves the news to the link's goroutine again.
func (l *link) EndPolling() {
	l.news.polling.Store(false)
	l.news.board.Load().Arm()
	l.ReadNews()
}
