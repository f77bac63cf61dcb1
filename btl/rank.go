package btl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/messaging"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/rank/component"
	"github.com/xensock/xensock/modex"
)

// A Rank is one process of a job, as [Join] returns it. It is safe for
// concurrent use. It connects to a peer when either of the two first names the other.
//
// When a call returns, even because its context has ended, the rank no longer
// uses the buffer.
type Rank struct {
	rank      int
	members   []member
	component *component.Component
	endpoint  *messaging.Endpoint

	closing  atomic.Bool
	closed   chan struct{}
	closeErr error
}

// A Tag is the sender's label on a message. Nothing is matched by it.
type Tag uint32

// A Message describes what Recv has found.
type Message struct {
	From int
	Tag  Tag
	Size int
}

// Any makes Recv take the next message of whichever peer has one.
const Any = messaging.Any

// A PeerError says that a peer has died, has closed or cannot be reached. It is
// final for that peer, and others are not affected.
type PeerError struct {
	Rank int
	Host string
	Err  error
}

func (e *PeerError) Error() string { return fmt.Sprintf("rank %d on %s: %v", e.Rank, e.Host, e.Err) }
func (e *PeerError) Unwrap() error { return e.Err }

var (
	// ErrClosed means that this rank was closed or, in a PeerError, the peer.
	ErrClosed = link.ErrClosed
	// ErrUnreachable, in a PeerError, means that the two never connected: there is
	// no way to the peer, or it had ended already.
	ErrUnreachable = node.ErrUnreachable
	// ErrKey means that the target of a put or get has no buffer with that key.
	ErrKey = messaging.ErrKey
	// ErrBounds means that a put or get does not fit the target's buffer.
	ErrBounds = messaging.ErrBounds
)

// Rank is this process's number, from 0.
func (r *Rank) Rank() int { return r.rank }

// Size is the number of ranks in the job.
func (r *Rank) Size() int { return len(r.members) }

// Send sends a message of any length. Those to one peer arrive once each, in
// order. Above eager_limit, or when the peer has 768 KiB to 1 MiB waiting, Send
// waits for the peer to receive. If it returns an error, the message does not arrive.
// If the peer closes without receiving the message, [Rank.Close] says so.
func (r *Rank) Send(ctx context.Context, to int, tag Tag, data []byte) error {
	return r.endpoint.Send(ctx, to, uint32(tag), data)
}

// StartSend is Send without the waiting. The message goes whether or not Wait is
// called, but data must stay unchanged until Wait or Close has returned.
func (r *Rank) StartSend(to int, tag Tag, data []byte) Request {
	op, err := r.endpoint.StartSend(to, uint32(tag), data)
	return Request{op, err}
}

// A Request is a send that has been started. The zero Request is complete.
type Request struct {
	op  *messaging.Op
	err error
}

// Wait returns what Send would have. If ctx ends first, the send is cancelled.
func (q Request) Wait(ctx context.Context) error {
	if q.op == nil {
		return q.err
	}
	return q.op.Wait(ctx)
}

// Recv receives the next message from a rank, or from [Any], into buf. If buf is
// too short, it describes the message and returns an [io.ErrShortBuffer]. Then,
// as when ctx ends, the message stays for the next Recv.
//
// Recv from Any returns a PeerError once for each connected peer that dies, and
// every time when no other rank is left, whether or not the two ever connected.
func (r *Rank) Recv(ctx context.Context, from int, buf []byte) (Message, error) {
	m, err := r.endpoint.Recv(ctx, from, buf)
	return Message{m.From, Tag(m.Tag), m.Size}, err
}

// A Key names a registered buffer. It is random, and can be sent in a message.
type Key [16]byte

// Register lets the peers that learn the key put into buf and get from it,
// whatever this process is doing.
func (r *Rank) Register(buf []byte) Key { return Key(r.endpoint.Register(buf)) }

// Deregister returns once nothing will touch the buffer again. Puts and gets that
// are under way fail with ErrKey.
func (r *Rank) Deregister(key Key) { r.endpoint.Deregister(messaging.Key(key)) }

// Put writes data at an offset in a rank's buffer, and returns when it is there.
// If ctx ends first, any part of it may still arrive.
func (r *Rank) Put(ctx context.Context, to int, key Key, offset int, data []byte) error {
	return r.endpoint.Put(ctx, to, messaging.Key(key), offset, data)
}

// Get fills buf from an offset in a rank's buffer.
func (r *Rank) Get(ctx context.Context, from int, key Key, offset int, buf []byte) error {
	return r.endpoint.Get(ctx, from, messaging.Key(key), offset, buf)
}

// Close delivers what was sent or started, ends all other calls with ErrClosed,
// and gives all pages back. If ctx ends first, the remaining links are cut. A later
// Close only waits for the first one's result.
//
// The error has a PeerError for each peer that has closed without receiving all
// that was sent to it, or that may not have got it all. Close drops the messages
// that this rank has not received, and tells their senders. If a sender has
// closed or died already, the error names those messages too.
func (r *Rank) Close(ctx context.Context) error {
	if !r.closing.Swap(true) {
		r.closeErr = r.closeLinks(ctx)
		why := map[uint32]string{}
		for _, m := range r.members {
			why[m.record.Process.Rank] = m.why
		}
		r.component.Report(why)
		close(r.closed)
	}
	select {
	case <-r.closed:
	case <-ctx.Done():
	}
	select {
	case <-r.closed:
		return r.closeErr
	default:
		return ctx.Err()
	}
}

func (r *Rank) closeLinks(ctx context.Context) error {
	errs := []error{r.endpoint.Close(ctx)}
	// The endpoint reports on the links that matter.
	_ = r.component.Close(ctx)
	for _, p := range r.component.Node.Peers() {
		errs = append(errs, r.endpoint.CheckUnserved(int(p.Record.Process.Rank), p.Link))
	}
	return errors.Join(errs...)
}

// A Path is the way that a peer's bytes take.
type Path string

// The paths.
const (
	PathNone   Path = "none" // not connected yet, or out of reach
	PathShared Path = "shm"
	PathTCP    Path = "tcp"
	PathSelf   Path = "self"
)

// NoDomain is the Domain of a peer whose guest has no domain ID.
const NoDomain = modex.NoDomain

// Traffic counts the bytes of messages, puts and gets, with their headers.
type Traffic struct {
	Sent, Received uint64
}

// A Peer says how a rank is reached.
type Peer struct {
	Rank int
	Host string
	// Domain is the domain ID of the peer's guest, or NoDomain.
	Domain uint32
	// Module is empty if none reaches the peer.
	Module ModuleName
	Path   Path
	Why    string
	// RingSize is the size of the sending ring, on PathShared.
	RingSize          int
	Shared, TCP, Self Traffic
	// Err is why the peer can no longer be used, or nil.
	Err error

	_ struct{} // This keeps programs from depending on the order of the fields.
}

// Peers describes all ranks, this one included, in order. It connects to none,
// and works after Close.
func (r *Rank) Peers() []Peer {
	peers := make([]Peer, len(r.members))
	for rank, m := range r.members {
		state := r.endpoint.State(rank)
		p := Peer{Rank: rank, Host: m.record.Host, Domain: m.record.Domain, Module: m.module, Path: PathNone, Err: state.Err}
		status := link.Status{Why: "not connected"}
		if state.Link != nil {
			status = state.Link.Status()
		}
		p.Why = cmp.Or(m.why, status.Why)
		p.RingSize = status.RingSize
		p.Shared, p.TCP = Traffic(status.Shared), Traffic(status.TCP)
		p.Self = Traffic{state.Looped, state.Looped}
		if m.module == ModuleSelf {
			p.Path = PathSelf
		} else if status.Path != link.Pending {
			p.Path = Path(status.Path.String())
		}
		peers[rank] = p
	}
	return peers
}
