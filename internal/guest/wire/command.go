package wire

import (
	"encoding/gob"
	"io"
	"sync"
	"syscall"
	"time"
)

// Request describes a command.
type Request struct {
	Args []string
	Env  []string            // added to the agent's environment
	Dir  string              // empty for the agent's working directory
	User *syscall.Credential // nil for root
}

// A command's stream carries these messages:
//
//	client                    server
//	start               ->
//	stdin               ->
//	                    <-    stdinTaken      one chunk is in flight at most,
//	stdinEnd or stop    ->                    so a stop never queues behind input
//	                    <-    stdout, stderr
//	                    <-    exit
//
// A stream that ends early counts as a stop. A stream that begins with tunnel
// instead of start carries plain bytes from then on.
type kind uint8

const (
	kindStart kind = iota + 1
	kindStdin
	kindStdinTaken
	kindStdinEnd
	kindStop
	kindStdout
	kindStderr
	kindExit
	kindTunnel
)

type message struct {
	Kind    kind
	Request Request // kindStart
	Data    []byte  // kindStdin, kindStdout, kindStderr
	Status  int     // kindExit
	Socket  string  // kindTunnel
}

const (
	chunkSize = 32 << 10
	// killDelay is the time between SIGTERM and SIGKILL. mpirun needs about two
	// seconds to take its ranks down.
	killDelay = 3 * time.Second
)

// A channel sends messages for any number of goroutines, and receives for one.
type channel struct {
	dec *gob.Decoder

	mu  sync.Mutex
	enc *gob.Encoder
}

func newChannel(rw io.ReadWriter) *channel {
	return &channel{dec: gob.NewDecoder(rw), enc: gob.NewEncoder(rw)}
}

func (c *channel) send(m message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.enc.Encode(m)
}

func (c *channel) receive() (message, error) {
	var m message
	err := c.dec.Decode(&m)
	return m, err
}

// A sender turns each write into a message of one kind.
type sender struct {
	ch   *channel
	kind kind
}

func (s sender) Write(p []byte) (int, error) {
	if err := s.ch.send(message{Kind: s.kind, Data: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}
