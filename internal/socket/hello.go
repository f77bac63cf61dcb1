package socket

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"

	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/neighbour"
)

// Each stream starts with a *hello* from the dialer, which is a message that no count includes:
//
//	dialer                          acceptor
//	open             ──────▶                    a new link, and its secret
//
//	resume           ──────▶                    a new stream for a link, and the dialer's count
//	                 ◀──────        resumed     the acceptor's count, or else "unknown"
const (
	stepOpen    step = "open"
	stepResume  step = "resume"
	stepResumed step = "resumed"
	stepUnknown step = "unknown"
)

// A linkID names a link among those that a hub has accepted.
type linkID string

// credentials are what a dialer chooses for a new link.
type credentials struct {
	Link   linkID `json:"link"`
	Secret string `json:"secret"`
}

func newCredentials() credentials { return credentials{linkID(rand.Text()), rand.Text()} }

// A resumption is one end's word about a new stream.
type resumption struct {
	Link linkID `json:"link"`
	// Attempt rises with each call that the dialer makes. The acceptor takes only a higher
	// one than any before, so a hello that is late or recorded cannot displace a stream.
	Attempt  uint64 `json:"attempt"`
	Received uint64 `json:"received"` // as a wire counts
	Proof    []byte `json:"proof"`
}

func (c credentials) sign(step step, attempt, received uint64) resumption {
	mac := hmac.New(sha256.New, []byte(c.Secret))
	mac.Write([]byte(step))
	mac.Write(binary.BigEndian.AppendUint64(nil, attempt))
	mac.Write(binary.BigEndian.AppendUint64(nil, received))
	return resumption{c.Link, attempt, received, mac.Sum(nil)}
}

func (c credentials) verify(step step, r resumption) bool {
	return hmac.Equal(r.Proof, c.sign(step, r.Attempt, r.Received).Proof)
}

var errNoSuchLink = errors.New("the process that answered does not have the link")

// sendHello does not wait, because a new stream has room for it.
func sendHello(conn neighbour.Conn, step step, body any) error {
	defer trace.Sending(string(step))()
	encoded, err := encodeMessage(0, step, body)
	if err != nil {
		return err
	}
	_, err = conn.Write(encoded)
	return err
}

// receiveHello reads nothing beyond the hello. It closes the stream if ctx ends first.
func receiveHello(ctx context.Context, conn neighbour.Conn) (*message, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	var kind [1]byte
	if _, err := io.ReadFull(conn, kind[:]); err != nil {
		return nil, err
	}
	if kind[0] != messageByte {
		return nil, frame.Errorf("a hello starts with byte %d", kind[0])
	}
	m, _, err := readMessage(conn)
	return m, err
}

// decodes reports whether the message is a valid one of that step.
func (m *message) decodes(want step, body any) bool {
	return m.Step == want && json.Unmarshal(m.Body, body) == nil
}

// samePeer reports whether two calls join the same users, or the same addresses.
func samePeer(a, b *neighbour.Call) bool {
	return a.SameKernel == b.SameKernel && a.UID == b.UID && a.Own == b.Own && a.Peer == b.Peer
}
