package link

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
	"github.com/xensock/xensock/modex"
)

// A Stream's connection begins with a streamHello from each end, the dialer's
// first. If there is a key, a keyProof from each follows, again the dialer's
// first: a listener is open to all, and must not give them a proof to guess at.
// Either of the listener's messages may be a refusal instead.
const roleDialer, roleListener = "dialer", "listener"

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

// ErrRefused means that one end of a Stream will not have the other.
var ErrRefused = errors.New("refused")

// StreamConfig is one end's terms for a Stream.
type StreamConfig struct {
	// Config gives the back ends, the ring size, the timeout and RequireShared.
	Config
	// Self is this end's identity in the back end that numbers domains here. Its
	// Domain is NoDomain if there is none.
	Self grant.Identity
	// Domains, unless empty, are the only ones that the peer may be in.
	Domains []grant.DomainID
	Key     []byte
	// Release is called once the back ends are no longer used, be the handshake
	// good or bad.
	Release func()
}

func (c *StreamConfig) forLink() *Config {
	cfg := c.Config
	cfg.Spin = true
	if len(c.Domains) > 0 {
		// A domain ID means a guest of this host, and only pages show that.
		cfg.RequireShared = true
		cfg.admit = func(via grant.Identity) error {
			if domain, known := domainOf(c.Self, via); known {
				return c.Admit(domain)
			}
			return fmt.Errorf("the %v back end does not show the peer's domain ID", via.Kind)
		}
	}
	return &cfg
}

// domainOf returns the domain of a peer that shares pages under the identity via.
func domainOf(self, via grant.Identity) (domain grant.DomainID, known bool) {
	switch {
	case self.Domain == grant.NoDomain:
		return grant.NoDomain, false
	case via.Kind == grant.Local:
		return self.Domain, true
	}
	return via.Domain, via.Kind == self.Kind
}

// Admit returns an error unless the peer may be in the domain.
func (c *StreamConfig) Admit(domain grant.DomainID) error {
	switch {
	case len(c.Domains) == 0 || slices.Contains(c.Domains, domain):
		return nil
	case domain == grant.NoDomain:
		return errors.New("only peers with certain domain IDs are allowed, and this one has none (give it a region or Xen's devices)")
	}
	return fmt.Errorf("domain %d is not among those allowed (add it to Domains)", domain)
}

// A Meeting is a connection before its handshake.
type Meeting struct {
	// Name is what errors call the peer.
	Name string
	// Conn carries the handshake. The caller closes it, unless Channel has taken it.
	Conn interface {
		io.ReadWriter
		SetDeadline(time.Time) error
	}
	// Channel is called after a good handshake.
	Channel func(context.Context) (Channel, error)
	// Domain is the peer's, if the way of meeting has shown it, and else NoDomain.
	Domain grant.DomainID
}

// Dial is the calling end's handshake. ctx bounds it, but not the Stream.
func (m Meeting) Dial(ctx context.Context, cfg *StreamConfig) (*Stream, error) {
	return m.hold(ctx, cfg, false, func(g *greeting) (peer streamHello, err error) {
		if err := g.send(cfg.hello(roleDialer)); err != nil {
			return peer, err
		} else if peer, err = m.hear(g, roleListener); err != nil {
			return peer, err
		} else if peer.Refusal != "" {
			return peer, refusedByPeer(peer.Refusal)
		} else if err := cfg.check(peer); err != nil {
			return peer, fmt.Errorf("%w by this end: %w", ErrRefused, err)
		} else if !peer.Keyed {
			return peer, nil
		}
		if err := g.send(keyProof{Proof: cfg.proof(g, roleDialer)}); err != nil {
			return peer, err
		}
		want := cfg.proof(g, roleListener)
		var got keyProof
		if err := g.recv(&got); err != nil {
			return peer, err
		} else if got.Refusal != "" {
			return peer, refusedByPeer(got.Refusal)
		} else if !hmac.Equal(got.Proof, want) {
			return peer, fmt.Errorf("%w by this end: %w", ErrRefused, errWrongKey)
		}
		return peer, nil
	})
}

// Answer is the listening end's handshake. If busy is not nil, it is the answer.
func (m Meeting) Answer(ctx context.Context, cfg *StreamConfig, busy error) (*Stream, error) {
	return m.hold(ctx, cfg, true, func(g *greeting) (peer streamHello, err error) {
		if peer, err = m.hear(g, roleDialer); err != nil {
			return peer, err
		}
		own := cfg.hello(roleListener)
		if err := errors.Join(busy, cfg.check(peer)); err != nil {
			own.Refusal = err.Error()
			return peer, errors.Join(err, g.send(own))
		} else if err := g.send(own); err != nil || !own.Keyed {
			return peer, err
		}
		want := cfg.proof(g, roleDialer)
		var got keyProof
		if err := g.recv(&got); err != nil {
			return peer, err
		} else if !hmac.Equal(got.Proof, want) {
			return peer, errors.Join(errWrongKey, g.send(keyProof{Refusal: errWrongKey.Error()}))
		}
		return peer, g.send(keyProof{Proof: cfg.proof(g, roleListener)})
	})
}

var errWrongKey = errors.New("the two ends have different keys")

func refusedByPeer(why string) error {
	return fmt.Errorf("%w by the listener: %.500q", ErrRefused, why)
}

func (m Meeting) hold(ctx context.Context, cfg *StreamConfig, leads bool, talk func(*greeting) (streamHello, error)) (*Stream, error) {
	c, claim, err := m.connect(ctx, talk)
	if err != nil {
		cfg.Release()
		return nil, err
	}
	return openStream(ctx, cfg, m.Name, claim, leads, c)
}

func (m Meeting) connect(ctx context.Context, talk func(*greeting) (streamHello, error)) (Channel, grant.DomainID, error) {
	stop := context.AfterFunc(ctx, func() { _ = m.Conn.SetDeadline(time.Unix(1, 0)) })
	peer, err := talk(&greeting{conn: m.Conn})
	switch {
	case !stop():
		return nil, 0, context.Cause(ctx)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return nil, 0, fmt.Errorf("%w, or a listener that is closing: it hung up", ErrStranger)
	case err != nil:
		return nil, 0, err
	}
	c, err := m.Channel(ctx)
	if ctx.Err() != nil && err != nil {
		return nil, 0, context.Cause(ctx)
	}
	return c, peer.Domain, err
}

func (m Meeting) hear(g *greeting, role string) (h streamHello, err error) {
	if err := g.recv(&h); err != nil {
		return h, err
	} else if h.Role != role {
		return h, fmt.Errorf("%w: an echo server, or a rank of a job", ErrStranger)
	}
	if m.Domain != grant.NoDomain {
		h.Domain = m.Domain
	}
	return h, nil
}

func (c *StreamConfig) hello(role string) streamHello {
	return streamHello{opening: newOpening(), Role: role, Domain: c.Self.Domain, Keyed: len(c.Key) > 0}
}

func (c *StreamConfig) check(peer streamHello) error {
	if err := peer.checkVersion(); err != nil {
		return err
	} else if peer.Keyed != (len(c.Key) > 0) {
		return errors.New("only one end has a key (give both the same Key)")
	}
	return c.Admit(peer.Domain)
}

func (c *StreamConfig) proof(g *greeting, role string) []byte {
	return g.proof(modex.Secret(sha256.Sum256(c.Key)), role)
}
