package handshake

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/frame"
)

// For a stream, each end sends a hello, and then a proof if they have a key. The dialer
// goes first both times, because a listener is open to all, and must not hand out proofs
// from which to guess the key. Either of the listener's messages may be a refusal.
const roleListener = "listener"

type streamHello struct {
	opening
	Role    string         `json:"socket"`
	Domain  grant.DomainID `json:"domain"`
	Keyed   bool           `json:"keyed,omitempty"`
	Refusal string         `json:"refusal,omitempty"`
}

type keyProof struct {
	Proof   []byte `json:"proof,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

// ErrRefused means that one end of a stream will not have the other.
var ErrRefused = errors.New("refused")

var errWrongKey = errors.New("the two ends have different keys")

// Terms are what one end of a stream says of itself, and asks of its peer.
type Terms struct {
	// Self is this end's identity in the back end that gives this guest its domain ID.
	// Its Domain is NoDomain if there is none.
	Self grant.Identity
	// Domains, unless empty, are the only ones that the peer may be in.
	Domains []grant.DomainID
	Key     []byte
	// OverTCP means that the program's own bytes follow the handshake, and not frames.
	OverTCP bool
}

// An Agreement is the outcome of a stream's handshake.
type Agreement struct {
	Version frame.Version
	// Domain is the peer's. It is the peer's own claim, unless the caller knew it.
	Domain grant.DomainID
}

// A Conn carries a stream's handshake.
type Conn interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

// Within runs one side of a stream's handshake on conn, and interrupts it when ctx ends.
func Within(ctx context.Context, conn Conn, shake func() (Agreement, error)) (Agreement, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	agreed, err := shake()
	switch {
	case !stop():
		err = context.Cause(ctx)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		err = fmt.Errorf("%w, or a listener that is closing: it hung up", ErrStranger)
	}
	return agreed, err
}

// DialStream is the dialer's side. known is the peer's domain ID, or NoDomain.
func (t *Terms) DialStream(conn io.ReadWriter, known grant.DomainID) (a Agreement, _ error) {
	e := exchange{conn: conn}
	if err := e.send(t.hello(roleDialer)); err != nil {
		return a, err
	}
	peer, err := e.recvStreamHello(roleListener, known)
	if err != nil {
		return a, err
	} else if peer.Refusal != "" {
		return a, refusedByListener(peer.Refusal)
	}
	if a, err = t.check(peer); err != nil {
		return a, fmt.Errorf("%w by this end: %w", ErrRefused, err)
	} else if !peer.Keyed {
		return a, nil
	}
	if err := e.send(keyProof{Proof: t.proof(&e, roleDialer)}); err != nil {
		return a, err
	}
	want := t.proof(&e, roleListener)
	var got keyProof
	if err := e.recv(&got); err != nil {
		return a, err
	} else if got.Refusal != "" {
		return a, refusedByListener(got.Refusal)
	} else if !hmac.Equal(got.Proof, want) {
		return a, fmt.Errorf("%w by this end: %w", ErrRefused, errWrongKey)
	}
	return a, nil
}

// AcceptStream is the listener's side. Unless refusal is nil, the dialer is refused for
// that reason, whoever it is.
func (t *Terms) AcceptStream(conn io.ReadWriter, known grant.DomainID, refusal error) (a Agreement, _ error) {
	e := exchange{conn: conn}
	peer, err := e.recvStreamHello(roleDialer, known)
	if err != nil {
		return a, err
	}
	own := t.hello(roleListener)
	a, err = t.check(peer)
	if err = errors.Join(refusal, err); err != nil {
		own.Refusal = err.Error()
		return a, errors.Join(err, e.send(own))
	}
	if err := e.send(own); err != nil || !own.Keyed {
		return a, err
	}
	want := t.proof(&e, roleDialer)
	var got keyProof
	if err := e.recv(&got); err != nil {
		return a, err
	} else if !hmac.Equal(got.Proof, want) {
		return a, errors.Join(errWrongKey, e.send(keyProof{Refusal: errWrongKey.Error()}))
	}
	return a, e.send(keyProof{Proof: t.proof(&e, roleListener)})
}

// Admit returns an error unless the peer may be in the domain.
func (t *Terms) Admit(domain grant.DomainID) error {
	switch {
	case len(t.Domains) == 0 || slices.Contains(t.Domains, domain):
		return nil
	case domain == grant.NoDomain:
		return errors.New("only peers with certain domain IDs are allowed, and this one has none (give it a region or Xen's devices)")
	}
	return fmt.Errorf("domain %d is not among those allowed (add it to Domains)", domain)
}

// AdmitPages returns an error unless the peer may share pages under the identity via. A
// domain ID means a guest of this host, and only shared pages show that.
func (t *Terms) AdmitPages(via grant.Identity) error {
	if len(t.Domains) == 0 {
		return nil
	}
	if domain, known := t.DomainOf(via); known {
		return t.Admit(domain)
	}
	return fmt.Errorf("the %v back end does not show the peer's domain ID", via.Kind)
}

// DomainOf returns the domain of a peer that shares pages under the identity via.
func (t *Terms) DomainOf(via grant.Identity) (domain grant.DomainID, known bool) {
	switch {
	case t.Self.Domain == grant.NoDomain:
		return grant.NoDomain, false
	case via.Kind == grant.Local:
		return t.Self.Domain, true
	}
	return via.Domain, via.Kind == t.Self.Kind
}

func (t *Terms) versions() versions {
	if t.OverTCP {
		return socketVersions
	}
	return streamVersions
}

func (t *Terms) hello(role string) streamHello {
	return streamHello{opening: t.versions().newOpening(), Role: role, Domain: t.Self.Domain, Keyed: len(t.Key) > 0}
}

func (t *Terms) check(peer streamHello) (Agreement, error) {
	version, err := t.versions().agree(peer.opening)
	if err != nil {
		return Agreement{}, err
	} else if peer.Keyed != (len(t.Key) > 0) {
		return Agreement{}, errors.New("only one end has a key (give both the same Key)")
	}
	return Agreement{version, peer.Domain}, t.Admit(peer.Domain)
}

func (t *Terms) proof(e *exchange, role string) []byte { return e.proof(sha256.Sum256(t.Key), role) }

func (e *exchange) recvStreamHello(role string, known grant.DomainID) (hello streamHello, _ error) {
	if err := e.recv(&hello); err != nil {
		return hello, err
	} else if hello.Role != role {
		return hello, fmt.Errorf("%w: an echo server, or a rank of a job", ErrStranger)
	}
	if known != grant.NoDomain {
		hello.Domain = known
	}
	return hello, nil
}

func refusedByListener(why string) error {
	return fmt.Errorf("%w by the listener: %.500q", ErrRefused, why)
}
