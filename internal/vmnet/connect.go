package vmnet

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/linkhook"
)

// Each end of Connect sends two messages: its offer, and its verdict on the
// other's. A message is an outcome, a big-endian 2-byte length, and a body.
type outcome byte

const (
	succeeded outcome = 'k' // an offer's body is the random value and the ticket
	noSpace   outcome = 's' // the body says why, as it does for failed
	failed    outcome = 'f'

	maxBody = 512
	// channelSize leaves the end of the page to the Xen back end's Join.
	channelSize = grant.PageSize - 64
)

// Connect turns the call into a Channel, at the cost of a page from each end.
// Both ends call it once, when each has read all of the other's handshake. The
// caller still closes the Call.
func (c *Call) Connect(ctx context.Context) (*Channel, error) {
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })() // fails if closed, which does as well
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
	own, ticket, err := c.backend.Offer(peer, grant.PageSize)
	if err == nil {
		channel.pages = append(channel.pages, own)
		channel.own = laneOf(own.Bytes()[:channelSize])
		offer = make([]byte, proofSize)
		rand.Read(offer)
		copy(channel.own.proof[:], offer)
	}
	if offer, err = c.exchange(append(offer, ticket...), err); err != nil {
		return nil, err
	}
	_, err = c.exchange(nil, c.mapOffer(channel, own, peer, offer))
	return channel, err
}

func (c *Call) mapOffer(channel *Channel, own grant.Pages, peer grant.Identity, offer []byte) error {
	if len(offer) < proofSize {
		return fmt.Errorf("an offer of %d bytes is too short", len(offer))
	}
	theirs, err := c.backend.Map(peer, offer[proofSize:], grant.PageSize)
	if err != nil {
		return err
	}
	channel.pages = append(channel.pages, theirs)
	channel.peer = laneOf(theirs.Bytes()[:channelSize])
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
		if errors.Is(failure, grant.ErrNoSpace) {
			result = noSpace
		}
		body = []byte(failure.Error())
		body = body[:min(len(body), maxBody)]
	}
	sent := linkhook.Sending("channel")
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
	if length > maxBody || result != succeeded && result != noSpace && result != failed {
		return nil, fmt.Errorf("it sent %q, which begins no offer or verdict (install the same xensock release on both)", header)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(c, body); err != nil {
		return nil, err
	}
	switch result {
	case noSpace:
		return nil, fmt.Errorf("it is %w, and says %q", grant.ErrNoSpace, body)
	case failed:
		return nil, fmt.Errorf("it says %q", body)
	}
	return body, nil
}
