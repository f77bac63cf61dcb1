package vmnet

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/internal/shm"
)

// maxUnread bounds what a peer can make a Call keep.
const maxUnread = 16 << 10

// A carrier is the byte stream beneath a Call. Its methods are those of a Channel.
type carrier interface {
	Read(p []byte) (int, error)
	Write(parts [][]byte) (int, error)
	Watch(ready func(), writable bool) error
	Close()
}

// A Call is a slow byte stream, for a handshake. It is safe for concurrent use.
//
// It takes in what the peer writes unasked, so that it can give up its carrier as
// soon as the peer hangs up, even if its user has stalled.
type Call struct {
	backend shm.Backend
	peer    shm.DomainID
	attach  attacher

	writing sync.Mutex // keeps each Write in one piece

	mu       sync.Mutex // guards the fields below
	carrier  carrier    // nil once ended is set
	unread   bytes.Buffer
	ended    error // what Read returns after unread
	closed   bool
	deadline time.Time
	changed  chan struct{} // closed and replaced when any of the above changes
}

// An attacher gives a new Channel the signals of the call's transport.
type attacher func(c *Channel, own, peer shm.Pages) error

func newCall(backend shm.Backend, peer shm.DomainID, w carrier, attach attacher) *Call {
	c := &Call{backend: backend, peer: peer, attach: attach, carrier: w, changed: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watch(false)
	return c
}

// Peer returns the other end's domain.
func (c *Call) Peer() shm.DomainID { return c.peer }

// watch has serve called when the carrier is ready. The caller holds c.mu, as for end and broadcast.
func (c *Call) watch(writable bool) {
	if err := c.carrier.Watch(c.serve, writable); err != nil {
		c.end(err)
	}
}

func (c *Call) serve() {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.broadcast()
	var buf [1024]byte
	for c.carrier != nil {
		n, err := c.carrier.Read(buf[:])
		c.unread.Write(buf[:n])
		switch {
		case err != nil:
			c.end(err)
		case c.unread.Len() > maxUnread:
			c.end(fmt.Errorf("domain %d sent more than the %d bytes that a handshake may leave unread", c.peer, maxUnread))
		case n == 0:
			c.watch(false) // a Write that still lacks room asks again
			return
		}
	}
}

func (c *Call) end(why error) {
	if c.carrier != nil {
		c.carrier.Close()
		c.carrier = nil
		c.ended = why
	}
}

func (c *Call) broadcast() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// await repeats try, with c.mu held, until it is done or the call may not go on.
func (c *Call) await(try func() (done bool, err error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var expired <-chan time.Time
		if c.closed {
			return net.ErrClosed
		} else if !c.deadline.IsZero() {
			left := time.Until(c.deadline)
			if left <= 0 {
				return os.ErrDeadlineExceeded
			}
			expired = time.After(left)
		}
		done, err := try()
		if done || err != nil {
			return err
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-expired:
		}
		c.mu.Lock()
	}
}

// Read returns [io.EOF] after all that the peer wrote before its Close.
func (c *Call) Read(p []byte) (n int, err error) {
	err = c.await(func() (bool, error) {
		if c.unread.Len() == 0 && len(p) > 0 {
			return false, c.ended
		}
		n, _ = c.unread.Read(p) // fails only when empty
		return true, nil
	})
	return n, err
}

// Write drops what a peer that has hung up cannot take, and leaves it to Read to
// say so: that peer may have left its reason.
func (c *Call) Write(p []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	err = c.await(func() (bool, error) {
		if c.carrier == nil {
			n = len(p)
			return true, nil
		}
		taken, err := c.carrier.Write([][]byte{p[n:]})
		n += taken
		if n < len(p) && err == nil {
			c.watch(true)
		}
		return n == len(p), err
	})
	return n, err
}

// SetDeadline applies to Read, Write and Connect, also to those that are waiting.
func (c *Call) SetDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.deadline = t
	c.broadcast()
	return nil
}

// Close hangs up. The peer can still read what was written.
func (c *Call) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed = true
	c.end(net.ErrClosed)
	c.broadcast()
	return nil
}

// Each end of Connect sends two messages: its offer, and its verdict on the
// other's. A message is an outcome, a big-endian 2-byte length, and a body.
type outcome byte

const (
	succeeded outcome = 'k' // an offer's body is the random value and the ticket
	noSpace   outcome = 's' // the body says why, as it does for failed
	failed    outcome = 'f'

	maxBody = 512
	// channelSize leaves the end of the page to the Xen back end's Join.
	channelSize = shm.PageSize - 64
)

// Connect turns the call into a Channel, at the cost of a page from each end.
// Both ends call it once, when each has read all of the other's handshake. The
// caller still closes the Call.
func (c *Call) Connect(ctx context.Context) (*Channel, error) {
	stop := context.AfterFunc(ctx, func() { _ = c.SetDeadline(longAgo) }) // It fails if closed, which does as well.
	defer stop()
	channel, err := c.connect()
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot share a page with domain %d: %w", c.peer, err)
	}
	return channel, nil
}

func (c *Call) connect() (_ *Channel, err error) {
	peer := c.backend.Identity()
	peer.Domain = c.peer
	channel := new(Channel)
	defer func() {
		if err != nil {
			channel.Close()
		}
	}()

	var offer []byte
	own, ticket, err := c.backend.Offer(peer, shm.PageSize)
	if err == nil {
		channel.cleanups = append(channel.cleanups, own.Close)
		channel.own = pipeOf(own.Bytes()[:channelSize])
		offer = make([]byte, proofSize)
		rand.Read(offer)
		channel.proof = [proofSize]byte(offer)
		channel.own.proof = channel.proof
	}
	theirOffer, err := c.exchange(append(offer, ticket...), err)
	if err != nil {
		return nil, err
	}
	_, err = c.exchange(nil, c.mapOffer(channel, own, peer, theirOffer))
	return channel, err
}

func (c *Call) mapOffer(channel *Channel, own shm.Pages, peer shm.Identity, offer []byte) error {
	if len(offer) < proofSize {
		return fmt.Errorf("an offer of %d bytes is too short", len(offer))
	}
	theirs, err := c.backend.Map(peer, offer[proofSize:], shm.PageSize)
	if err != nil {
		return err
	}
	channel.cleanups = append(channel.cleanups, theirs.Close)
	channel.peer = pipeOf(theirs.Bytes()[:channelSize])
	if !bytes.Equal(channel.peer.proof[:], offer[:proofSize]) {
		return errors.New("the offered page does not hold the random value that came with its ticket")
	}
	return c.attach(channel, own, theirs)
}

// exchange sends body, or else failure, and returns the body that the peer sent.
// It waits for that even after a failure, so that the peer does not find this
// end's page gone and report that instead.
func (c *Call) exchange(body []byte, failure error) ([]byte, error) {
	result := succeeded
	if failure != nil {
		result = failed
		if errors.Is(failure, shm.ErrNoSpace) {
			result = noSpace
		}
		body = []byte(failure.Error())
		body = body[:min(len(body), maxBody)]
	}
	sent := trace.Sending("channel")
	_, err := c.Write(append(binary.BigEndian.AppendUint16([]byte{byte(result)}, uint16(len(body))), body...))
	sent()
	if err == nil {
		body, err = c.receive()
	}
	if failure != nil {
		return nil, failure
	} else if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("it hung up: %w", io.ErrUnexpectedEOF)
	}
	return body, err
}

func (c *Call) receive() ([]byte, error) {
	var header [3]byte
	if _, err := io.ReadFull(c, header[:]); err != nil {
		return nil, err
	}
	result, length := outcome(header[0]), binary.BigEndian.Uint16(header[1:])
	if length > maxBody || (result != succeeded && result != noSpace && result != failed) {
		return nil, fmt.Errorf("it sent %q, which begins no offer or verdict (install the same xensock release on both)", header)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(c, body); err != nil {
		return nil, err
	}
	switch result {
	case noSpace:
		return nil, fmt.Errorf("it is %w, and says %q", shm.ErrNoSpace, body)
	case failed:
		return nil, fmt.Errorf("it says %q", body)
	}
	return body, nil
}
