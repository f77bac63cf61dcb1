package measure

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	"github.com/xensock/xensock/grant"
)

// A pageOffer lets the peer map this end's flag.
type pageOffer struct {
	Ticket grant.Ticket
	Proof  [16]byte // what the page begins with
}

// addFloor has each end offer the other one page.
func (s *session) addFloor(context.Context) error {
	backend, failure := s.Backend()
	if failure == nil {
		// That closes the pages too.
		s.onClose(func() { backend.Close() })
	}
	if err := s.agree(failure); err != nil {
		return err
	}
	peer, err := swap(s, backend.Identity())
	if err != nil {
		return err
	}

	var offer pageOffer
	rand.Read(offer.Proof[:])
	own, ticket, failure := backend.Offer(peer, grant.PageSize)
	if err := s.agree(failure); err != nil {
		return err
	}
	copy(own.Bytes(), offer.Proof[:])
	offer.Ticket = ticket
	if offer, err = swap(s, offer); err != nil {
		return err
	}

	mapped, failure := backend.Map(peer, offer.Ticket, grant.PageSize)
	if failure == nil && !bytes.HasPrefix(mapped.Bytes(), offer.Proof[:]) {
		failure = errors.New("the page that was mapped is not the peer's")
	}
	if err := s.agree(failure); err != nil {
		return err
	}
	s.floor = &floor{own: flagIn(own), peer: flagIn(mapped)}
	s.unmapPeer = func() { mapped.Close() }
	return nil
}
