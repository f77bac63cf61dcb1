package link

import "time"

// maxParts is the most that one Write is given: a frame's header, head and body.
const maxParts = 3

// A Channel is a link's control channel: a reliable stream that ends when the
// peer dies. No method waits; Read and Write return 0 instead. The link calls
// them with its mutex held, except Close of a channel in shared pages.
type Channel interface {
	Read(p []byte) (int, error)
	Write(parts [][]byte) (int, error)
	// Watch has ready called, from another goroutine, while there is something to
	// read or, if asked, room to write. A nil ready ends the calls.
	Watch(ready func(), writable bool) error
	// Silence is the time since the peer's guest last gave a sign of life.
	Silence() time.Duration
	// Lag is how long a peer that has just gone to sleep may take to notice a
	// write. It is 0 if the peer gets an interrupt.
	Lag() time.Duration
	Close()
}
