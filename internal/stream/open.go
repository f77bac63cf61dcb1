package stream

import (
	"cmp"
	"context"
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
		cfg.Policy.Admit = c.AdmitPages
	}
	return &cfg
}

// A RawConn is a connection before its handshake.
type RawConn struct {
	// Name is what errors call the peer.
	Name string
	// Conn carries the handshake. The caller closes it, unless Channel has taken it over.
	Conn handshake.Conn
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
	agreed, err := handshake.Within(ctx, r.Conn, shake)
	var channel control.Channel
	if err == nil {
		channel, err = r.Channel(ctx)
	}
	if err != nil {
		cfg.Release()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	l := link.New(cfg.ForLink(), r.Name, leader, link.Hooks{Ended: cfg.Release})
	l.Attach(channel, agreed.Version)
	if err := l.WaitOpen(ctx); err != nil {
		return nil, err
	}
	return New(l, cfg, agreed.Domain), nil
}
