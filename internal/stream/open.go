package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/handshake"
	"github.com/xensock/xensock/internal/link/rings"
)

// Config is what one end chooses for one Stream.
type Config struct {
	link.Config
	handshake.Terms
	// Release is called once the back ends are no longer used, even after a failed handshake.
	Release func()
}

// ForLink returns the configuration of the stream's link.
func (c *Config) ForLink() *link.Config {
	cfg := c.Config
	cfg.Spin = true
	cfg.Policy = link.Policy{Stream: true, TimeoutName: "PeerTimeout", PingInterval: 15 * time.Second, Growth: rings.Growth{Factor: 8}, DeathGrace: time.Second}
	if len(c.Domains) > 0 {
		// A domain ID means a guest of this host, and only shared pages show that.
		cfg.RequireShared = true
		cfg.Policy.Admit = c.admitPages
	}
	return &cfg
}

func (c *Config) admitPages(via grant.Identity) error {
	if domain, known := c.domainOf(via); known {
		return c.Admit(domain)
	}
	return fmt.Errorf("the %v back end does not show the peer's domain ID", via.Kind)
}

// domainOf returns the domain of a peer that shares pages under the identity via.
func (c *Config) domainOf(via grant.Identity) (domain grant.DomainID, known bool) {
	switch {
	case c.Self.Domain == grant.NoDomain:
		return grant.NoDomain, false
	case via.Kind == grant.Local:
		return c.Self.Domain, true
	}
	return via.Domain, via.Kind == c.Self.Kind
}

// A RawConn is a connection of any network, before its handshake.
type RawConn struct {
	// Name is what errors call the peer.
	Name string
	// Conn carries the handshake. The caller closes it, unless Channel has taken it over.
	Conn interface {
		io.ReadWriter
		SetDeadline(time.Time) error
	}
	// Channel is called after a good handshake.
	Channel func(context.Context) (control.Channel, error)
	// Domain is the peer's if the network shows it, and otherwise NoDomain.
	Domain grant.DomainID
}

// Dial opens the dialer's end of a stream. ctx bounds the opening, but not the Stream.
func (r RawConn) Dial(ctx context.Context, cfg *Config) (*Stream, error) {
	return r.open(ctx, cfg, false, func() (handshake.Agreement, error) { return cfg.DialStream(r.Conn, r.Domain) })
}

// Accept opens the listener's end. Unless refusal is nil, it refuses the dialer for that reason.
func (r RawConn) Accept(ctx context.Context, cfg *Config, refusal error) (*Stream, error) {
	return r.open(ctx, cfg, true, func() (handshake.Agreement, error) { return cfg.AcceptStream(r.Conn, r.Domain, refusal) })
}

func (r RawConn) open(ctx context.Context, cfg *Config, leader bool, shake func() (handshake.Agreement, error)) (*Stream, error) {
	stop := context.AfterFunc(ctx, func() { _ = r.Conn.SetDeadline(time.Unix(1, 0)) })
	agreed, err := shake()
	var channel control.Channel
	switch {
	case !stop():
		err = ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		err = fmt.Errorf("%w, or a listener that is closing: it hung up", handshake.ErrStranger)
	case err == nil:
		channel, err = r.Channel(ctx)
	}
	if err != nil {
		cfg.Release()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	l := link.New(cfg.ForLink(), r.Name, leader, link.Hooks{Ended: cfg.Release})
	l.Claim()
	l.Attach(channel, agreed.Version)
	if err := l.WaitOpen(ctx); err != nil {
		return nil, err
	}
	return New(l, cfg, agreed.Domain), nil
}
