package socket

import (
	"bytes"
	"sync"

	"github.com/xensock/xensock/internal/link/rings"
)

// buffers hold bytes on their way between a function of the program's and TCP.
var buffers = sync.Pool{New: func() any { return new([rings.MaxRoom]byte) }}

// ReadInPlace waits for data, and shows it to use, which returns how much it is done with.
func (c *Conn) ReadInPlace(use func(data []byte) int) (int, error) {
	r := &c.reader
	r.mu.Lock()
	r.takeTurn()
	defer r.endTurn()
	data, err := r.awaitAtHand()
	if err != nil {
		return 0, err
	}
	return r.lend(data, use), nil
}

// awaitAtHand waits for the next bytes, and fetches them from TCP if that is where they are.
func (r *reader) awaitAtHand() ([]byte, error) {
	for {
		data, err := r.awaitBytes()
		if err != errAwaitTCP { //nolint:errorlint // never wrapped
			return data, err
		}
		if r.scratch == nil {
			r.scratch = make([]byte, rings.MaxRoom)
		}
		room := r.scratch[:r.dueOnTCP(len(r.scratch))]
		r.enterTCP()
		n, err := r.leaveTCP(r.conn.tcp.Read(room))
		if err != nil {
			return nil, err
		}
		r.ahead = r.scratch[:n]
	}
}

// lend shows bytes from peek to use, and consumes as many as that returns.
func (r *reader) lend(data []byte, use func([]byte) int) (n int) {
	size := min(len(data), rings.MaxRoom)
	r.borrowed = true
	defer func() { // even if use panics
		r.borrowed = false
		r.consume(n)
		if r.unsettled {
			r.conn.settleSoon()
		}
	}()
	r.unlocked(func() { n = rings.CheckCount(use(data[:size:size]), size) })
	return n
}

// WriteInPlace waits for room for size bytes or fewer, and gives it to fill, which returns
// how many are to be sent.
func (c *Conn) WriteInPlace(size int, fill func(room []byte) int) (n int, _ error) {
	w := &c.writer
	w.mu.Lock()
	w.takeTurn()
	defer w.endTurn()
	if size <= 0 {
		return w.write(nil)
	}
	room, err := w.reserve(size)
	if err != nil {
		return 0, err
	} else if room == nil {
		return w.writeThroughBuffer(min(size, rings.MaxRoom), fill)
	}
	s := w.lane
	s.hold()
	defer s.letGo()
	w.unlocked(func() { n = rings.CheckCount(fill(room), len(room)) })
	switch {
	case n == 0:
		return 0, nil
	case w.lane != s || !s.Out.IsOpen():
		// The segment has ended meanwhile, so the bytes must take whatever path there is now.
		return w.write(bytes.Clone(room[:n]))
	}
	if !w.commit(n) {
		return w.write(bytes.Clone(room[:n]))
	}
	return n, nil
}

func (w *writer) writeThroughBuffer(size int, fill func([]byte) int) (n int, _ error) {
	if err := w.conn.check("write", &w.deadline); err != nil {
		return 0, err
	} else if w.isShut {
		return w.write(nil)
	}
	buffer := buffers.Get().(*[rings.MaxRoom]byte)
	defer buffers.Put(buffer)
	room := buffer[:size:size]
	clear(room) // it may hold another connection's bytes
	w.unlocked(func() { n = rings.CheckCount(fill(room), size) })
	return w.write(room[:n])
}
