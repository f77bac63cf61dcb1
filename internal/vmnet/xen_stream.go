package vmnet

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/sys/xen"
)

// windowSize is how many bytes a segment holds, so that it fits in a node of 2048.
const windowSize = 1200

// A segmentHeader starts a segment, which is all that one end has to say: the header,
// big-endian, and then every byte that has not been acknowledged. Each segment replaces
// the last one in the other end's node, in base64.
type segmentHeader struct {
	Received uint32 // bytes, ever
	Offset   uint32 // of the bytes that follow
	Closed   bool
}

// A storeStream is a byte stream in segments. Each end writes to the other's inbox, so
// what it wrote outlasts its own, and nothing has to linger after Close.
type storeStream struct {
	transport             xenTransport
	peer                  xen.Domain
	inboxPath, outboxPath string // below this domain's home, and the peer's
	blank                 string // the inbox before the first segment
	claim                 *xen.Claim
	inbox                 *xen.Watch
	scheduled             chan struct{} // a hint that ready may be due
	closed                chan struct{}
	released              func() // if not nil, Close calls it

	mu          sync.Mutex // guards the fields below
	head        segmentHeader
	announced   uint32 // head.Received in the latest segment
	in, out     []byte
	ended       error // what Read returns after in
	unreachable error // why a segment could not be left
	ready       func()
	writable    bool
}

func (t xenTransport) newStream(peer xen.Domain, inbox, outbox, blank string) (*storeStream, error) {
	claim, err := xen.ClaimNode(inbox)
	if err != nil {
		return nil, err
	}
	s := &storeStream{
		transport: t, peer: peer, inboxPath: inbox, outboxPath: outbox, blank: blank, claim: claim,
		scheduled: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	err = t.store.Write(inbox, blank)
	if err == nil {
		err = t.store.OpenTo(inbox, t.self, peer)
	}
	if err != nil {
		s.removeInbox()
		return nil, withQuotaCure(err)
	}
	s.inbox = t.store.Watch(inbox)
	return s, nil
}

// removeInbox lets go of the claim first, for the sake of publish.
func (s *storeStream) removeInbox() {
	s.claim.Release()
	_ = s.transport.store.Remove(s.inboxPath) // failing that, a sweep does it
}

// publish leaves a segment. Once run has started, the caller holds s.mu.
func (s *storeStream) publish(closed bool) {
	s.head.Closed = closed
	s.announced = s.head.Received
	segment, _ := binary.Append(nil, binary.BigEndian, s.head) // fails only for types of no fixed size
	store := s.transport.store
	err := store.Write(inHome(s.peer, s.outboxPath), base64.StdEncoding.EncodeToString(append(segment, s.out...)))
	// In its own domain, a write makes anew an inbox that the peer has removed.
	if err == nil && s.peer == s.transport.self {
		if removeErr := store.RemoveUnclaimed(s.outboxPath); removeErr == nil {
			err = errors.New("its process has ended")
		}
	}
	if err != nil {
		// The inbox may yet show that the peer hung up in good order.
		s.unreachable = fmt.Errorf("%w: domain %d has left the call: %w", syscall.ECONNRESET, s.peer, err)
		syncx.Notify(s.inbox.Changed)
	}
}

func (s *storeStream) run() {
	s.fetch()
	for {
		for ready := s.due(); ready != nil; ready = s.due() {
			ready()
		}
		select {
		case <-s.closed:
			return
		case <-s.scheduled:
		case <-s.inbox.Changed:
			s.fetch()
		case <-s.inbox.Poll(pollInterval):
			s.fetch()
		}
	}
}

func (s *storeStream) fetch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		return
	}
	unreachable := s.unreachable
	value, err := s.transport.store.Read(s.inboxPath)
	if err == nil && value != s.blank {
		err = s.take(value)
	}
	s.ended = cmp.Or(err, unreachable)
}

func (s *storeStream) take(value string) error {
	var theirs segmentHeader
	segment, err := base64.StdEncoding.DecodeString(value)
	size, headErr := binary.Decode(segment, binary.BigEndian, &theirs)
	data := segment[size:]
	known := s.head.Received - theirs.Offset
	acknowledged := theirs.Received - s.head.Offset
	if err != nil || headErr != nil || known > uint32(len(data)) || acknowledged > uint32(len(s.out)) {
		return fmt.Errorf("the call is corrupt: domain %d wrote %.40q (install the same xensock release on both)", s.peer, value)
	}
	s.in = append(s.in, data[known:]...)
	s.head.Received = theirs.Offset + uint32(len(data))
	s.out = s.out[acknowledged:]
	s.head.Offset = theirs.Received
	if theirs.Closed {
		return io.EOF
	}
	// Until the peer runs out of room, acknowledgements go along with data.
	if len(data) >= windowSize && s.announced != s.head.Received {
		s.publish(false)
	}
	return nil
}

func (s *storeStream) due() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.in) > 0 || s.ended != nil || (s.writable && len(s.out) < windowSize) {
		return s.ready
	}
	return nil
}

func (s *storeStream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.in) == 0 {
		return 0, s.ended
	}
	n := copy(p, s.in)
	s.in = s.in[n:]
	return n, nil
}

// Write leaves errors for Read to find, after all that the peer had sent.
func (s *storeStream) Write(parts [][]byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.out)
	for _, part := range parts {
		s.out = append(s.out, part[:min(len(part), windowSize-len(s.out))]...)
	}
	if len(s.out) > before {
		s.publish(false)
	}
	return len(s.out) - before, nil
}

func (s *storeStream) Watch(ready func(), writable bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = ready
	s.writable = writable
	syncx.Notify(s.scheduled)
	return nil
}

// Close is called once.
func (s *storeStream) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.closed)
	_ = s.inbox.Close()
	// A listener that could still answer has made its inbox by now.
	s.removeInbox()
	if !errors.Is(s.ended, io.EOF) {
		s.publish(true)
	}
	s.ready = nil
	s.ended = io.ErrClosedPipe
	if s.released != nil {
		s.released()
	}
}
