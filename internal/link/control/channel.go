// Package control is a link's control connection: the frames on it, their buffers and
// credit, their replay on a new channel, and the watch on a silent peer. It knows nothing
// of rings or of rounds.
package control

import "time"

// maxParts is the most that one Write is given: a frame's header, head and body.
const maxParts = 3

// A Channel carries the bytes of a Conn. It is a reliable stream that ends when the peer
// dies: a TCP socket, or shared pages where guests have no network. No method but Close
// may wait; Read and Write return 0 instead.
type Channel interface {
	Read(p []byte) (int, error)
	Write(parts [][]byte) (int, error)
	// Watch has ready called, from another goroutine, while there is something to
	// read or, if asked, room to write. A nil ready ends the calls.
	Watch(ready func(), writable bool) error
	// Silence is the time since the peer's guest last gave a sign of life.
	Silence() time.Duration
	// Lag is how long a peer that has just gone to sleep may take to notice a
	// write. It is constant, and 0 if the peer gets an interrupt.
	Lag() time.Duration
	Close()
}
