package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock"
)

const (
	reportEvery  = 100 * time.Millisecond
	betweenRests = 200 // messages
	// lull is longer than a stop, and shorter than the time after which a stream is idle.
	lull = 3 * time.Second
)

// A worker is a process that holds sessions.
type worker struct {
	posting
	noise    []byte
	listener net.Listener

	mu     sync.Mutex
	events *json.Encoder
	ends   map[sessionID]*end
	counts counts
}

// An end is a worker's part in one session.
type end struct {
	order
	accepted   chan *xensock.Conn
	meeting    context.Context
	abandon    context.CancelFunc
	finishing  atomic.Bool
	last       route // under the worker's mutex, like the rest
	routeKnown bool
	joinedAt   uint64 // the bytes from shared memory so far, when a stream last moved there
}

// tamper lets tests damage what a worker does.
var tamper = func(c carrier) carrier { return c }

// workIfTold returns only if the process is not a worker.
func workIfTold() {
	text, told := os.LookupEnv(workerVariable)
	if !told {
		return
	}
	w := &worker{events: json.NewEncoder(os.Stdout), ends: map[sessionID]*end{}, noise: make([]byte, 2*maxBody)}
	err := json.Unmarshal([]byte(text), &w.posting)
	if err == nil {
		err = w.work()
	}
	if err != nil {
		w.fail(err)
	}
	os.Exit(0)
}

// work obeys until its input ends.
func (w *worker) work() (err error) {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(w.Seed, w.IP))
	_, _ = rand.NewChaCha8(seed).Read(w.noise)
	if err := w.listen(); err != nil {
		return err
	}
	defer w.listener.Close()
	go func() {
		for ; ; time.Sleep(reportEvery) {
			w.report()
		}
	}()
	for orders := json.NewDecoder(os.Stdin); ; {
		var o order
		if err := orders.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		w.obey(o)
	}
}

func (w *worker) obey(o order) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e := w.ends[o.Session]; {
	case o.Verb == host || o.Verb == call:
		e = &end{order: o, accepted: make(chan *xensock.Conn, 1)}
		e.meeting, e.abandon = context.WithCancel(context.Background())
		w.ends[o.Session] = e
		go w.hold(e)
	case e == nil: // it has ended
	case o.Verb == finish:
		e.finishing.Store(true)
	case o.Verb == abandon:
		e.abandon()
	}
}

// hold takes a session from its meeting to its close.
func (w *worker) hold(e *end) {
	hang := time.AfterFunc(patience, func() {
		w.fail(fmt.Errorf("%w: %s %d has received nothing for %v", errHang, e.Medium, e.Session, patience))
	})
	c, err := w.meet(e)
	if err == nil {
		err = w.converse(e, tamper(c), func() { hang.Reset(patience) })
	}
	hang.Stop()
	e.abandon()
	w.mu.Lock()
	delete(w.ends, e.Session)
	w.mu.Unlock()
	if len(e.accepted) > 0 {
		(<-e.accepted).Close()
	}
	news := event{Session: e.Session}
	if err != nil {
		news.Severed = err.Error()
	}
	w.tell(news)
}

// converse runs both directions. After a death, each must end by itself.
func (w *worker) converse(e *end, c carrier, alive func()) error {
	random := func(use string) *rand.Rand {
		var seed [32]byte
		copy(seed[:], fmt.Sprint(use, e.Verb, e.Session, w.Seed))
		return rand.New(rand.NewChaCha8(seed))
	}
	judge := func(err error, then func() error) error {
		if err == nil {
			err = then()
		}
		if err != nil && !severed(err) {
			w.fail(fmt.Errorf("%s %d: %w", e.Medium, e.Session, err))
		}
		return err
	}
	messages := 0
	more := func() bool {
		messages++
		if e.Rests && messages%betweenRests == 0 {
			w.rest(e, c)
		}
		return !e.finishing.Load()
	}
	sent := make(chan error)
	go func() {
		sent <- judge(sendAll(c, random("s"), w.noise, more), c.sentAll)
	}()
	err := judge(receiveAll(c, random("r"), func(size int) {
		alive()
		w.count(e, size, c.route())
	}), c.receivedAll)
	return errors.Join(err, <-sent, judge(nil, c.close))
}

// rest sends nothing until the stream has left shared memory. The peer may see that first, and
// bring the stream back at once. Its bytes then come after a lull, unlike those before its own rest.
func (w *worker) rest(e *end, c carrier) {
	before := c.route()
	now, changed := before, time.Now()
	for now.ringSize > 0 && !e.finishing.Load() {
		time.Sleep(reportEvery)
		last := now
		now = c.route()
		if now == last {
			continue
		}
		if time.Since(changed) > lull {
			break
		}
		changed = time.Now()
	}
	if now.idle && !before.idle {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.counts.Idles++
	}
}

func (w *worker) count(e *end, size int, now route) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts.add(counts{Messages: 1, Bytes: uint64(size), Shared: now.shared - e.last.shared, TCP: now.tcp - e.last.tcp})
	if e.Verb == host && e.routeKnown && now.ringSize != e.last.ringSize {
		w.counts.Switches++
	}
	switch {
	case e.Medium != streams || now.ringSize == 0:
	case e.last.ringSize == 0:
		w.counts.Joins++
		e.joinedAt = now.shared
	case now.tcp > e.last.tcp && e.last.shared > e.joinedAt:
		w.counts.Overflows++
	}
	e.last, e.routeKnown = now, true
}

func (w *worker) report() {
	w.mu.Lock()
	r := report{counts: w.counts, Open: len(w.ends)}
	for _, e := range w.ends {
		if e.routeKnown && e.last.ringSize == 0 && !e.Rests {
			r.OnTCP++
		}
	}
	w.mu.Unlock()
	var err error
	if r.usage, err = ownUsage(r.Open == 0); err != nil {
		w.fail(err)
	}
	w.tell(event{Report: &r})
}

func (w *worker) fail(err error) {
	w.tell(event{Failure: err.Error(), Spoilt: errors.Is(err, errSpoilt), Hang: errors.Is(err, errHang)})
}

func (w *worker) tell(e event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.events.Encode(e) // without a supervisor, the input ends too
}
