package vmnet

import (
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

// noteWindow is how many bytes a note holds, so that it fits in a node of 2048.
const noteWindow = 1200

// A note is all that one end has to say. It replaces the last one in the other
// end's node, in base64: its head, big-endian, and then every byte that has not
// been acknowledged.
type noteHead struct {
	Received uint32 // bytes, ever
	Offset   uint32 // of the bytes that follow
	Closed   bool
}

// A xenWire is a byte stream in notes. Each end writes to the other's inbox, so
// what it wrote outlasts its own, and nothing has to linger after Close.
type xenWire struct {
	medium                xenMedium
	peer                  xen.Domain
	inboxPath, outboxPath string // below this domain's home, and the peer's
	blank                 string // the inbox before the first note
	claim                 *xen.Claim
	inbox                 nodeWatch
	asked                 chan struct{} // a hint that ready may be due
	closed                chan struct{}
	released              func() // if not nil, Close calls it

	mu          sync.Mutex
	head        noteHead
	announced   uint32 // head.Received in the latest note
	in, out     []byte
	ended       error // what Read returns after in
	unreachable error // why a note could not be left
	ready       func()
	writable    bool
}

func (m xenMedium) newWire(peer xen.Domain, inbox, outbox, blank string) (*xenWire, error) {
	claim, err := xen.ClaimNode(inbox)
	if err != nil {
		return nil, err
	}
	w := &xenWire{
		medium: m, peer: peer, inboxPath: inbox, outboxPath: outbox, blank: blank, claim: claim,
		asked: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	if err = m.store.Write(inbox, blank); err == nil {
		err = m.store.OpenTo(inbox, m.self, peer)
	}
	if err != nil {
		w.removeInbox()
		return nil, withQuotaCure(err)
	}
	w.inbox = m.watch(inbox)
	return w, nil
}

// removeInbox lets go of the claim first, for the sake of publish.
func (w *xenWire) removeInbox() {
	w.claim.Release()
	_ = w.medium.store.Remove(w.inboxPath) // failing that, a sweep does it
}

// publish leaves a note. It needs w.mu once run has started.
func (w *xenWire) publish(closed bool) {
	w.head.Closed, w.announced = closed, w.head.Received
	note, _ := binary.Append(nil, binary.BigEndian, w.head) // fails only for types of no fixed size
	store := w.medium.store
	err := store.Write(inHome(w.peer, w.outboxPath), base64.StdEncoding.EncodeToString(append(note, w.out...)))
	// In its own domain, a write makes anew an inbox that the peer has removed.
	if err == nil && w.peer == w.medium.self && store.RemoveUnclaimed(w.outboxPath) == nil {
		err = errors.New("its process has ended")
	}
	if err != nil {
		// The inbox may yet show that the peer hung up in good order.
		w.unreachable = fmt.Errorf("%w: domain %d has left the call: %w", syscall.ECONNRESET, w.peer, err)
		syncx.Notify(w.inbox.changed)
	}
}

func (w *xenWire) run() {
	for w.fetch(); ; {
		for ready := w.due(); ready != nil; ready = w.due() {
			ready()
		}
		select {
		case <-w.closed:
			return
		case <-w.asked:
		case <-w.inbox.changed:
			w.fetch()
		case <-w.inbox.poll():
			w.fetch()
		}
	}
}

func (w *xenWire) fetch() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended != nil {
		return
	}
	unreachable := w.unreachable
	value, err := w.medium.store.Read(w.inboxPath)
	if err == nil && value != w.blank {
		err = w.take(value)
	}
	w.ended = err
	if err == nil {
		w.ended = unreachable
	}
}

func (w *xenWire) take(value string) error {
	var theirs noteHead
	note, err := base64.StdEncoding.DecodeString(value)
	size, headErr := binary.Decode(note, binary.BigEndian, &theirs)
	data, known, acknowledged := note[size:], w.head.Received-theirs.Offset, theirs.Received-w.head.Offset
	if err != nil || headErr != nil || known > uint32(len(data)) || acknowledged > uint32(len(w.out)) {
		return fmt.Errorf("the call is corrupt: domain %d wrote %.40q (install the same xensock release on both)", w.peer, value)
	}
	w.in, w.head.Received = append(w.in, data[known:]...), theirs.Offset+uint32(len(data))
	w.out, w.head.Offset = w.out[acknowledged:], theirs.Received
	if theirs.Closed {
		return io.EOF
	}
	// Until the peer runs out of room, acknowledgements go along with data.
	if len(data) >= noteWindow && w.announced != w.head.Received {
		w.publish(false)
	}
	return nil
}

func (w *xenWire) due() func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.in) > 0 || w.ended != nil || w.writable && len(w.out) < noteWindow {
		return w.ready
	}
	return nil
}

func (w *xenWire) Read(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.in) == 0 {
		return 0, w.ended
	}
	n := copy(p, w.in)
	w.in = w.in[n:]
	return n, nil
}

// Write leaves errors for Read to find, after all that the peer had sent.
func (w *xenWire) Write(parts [][]byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := len(w.out)
	for _, part := range parts {
		w.out = append(w.out, part[:min(len(part), noteWindow-len(w.out))]...)
	}
	if len(w.out) > before {
		w.publish(false)
	}
	return len(w.out) - before, nil
}

func (w *xenWire) Watch(ready func(), writable bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ready, w.writable = ready, writable
	syncx.Notify(w.asked)
	return nil
}

// Close is called once.
func (w *xenWire) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.closed)
	w.inbox.close()
	// A listener that could still answer has made its inbox by now.
	w.removeInbox()
	if !errors.Is(w.ended, io.EOF) {
		w.publish(true)
	}
	w.ready, w.ended = nil, io.ErrClosedPipe
	if w.released != nil {
		w.released()
	}
}
