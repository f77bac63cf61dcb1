package modex

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// A connection to rank 0 goes:
//
//	rank 0:  greeting
//	caller:  greeting, request
//	rank 0:  answers, until one has cards or a refusal
//
// Rank 0 speaks first, so that a caller says nothing to another service. A
// greeting is the magic, a hash of the job's name, and a nonce. Every later message is
// a 4-byte length, and then JSON encrypted with AES-GCM. The cipher's key is an HMAC of
// both greetings under the job's key, so a message that decrypts proves that its sender
// has the job's key. Rank 0 answers one that does not decrypt with a length of 0.
const (
	meetingMagic = "xsmeet1\n"
	maxRequest   = 2 * MaxCard
	// handshakeTimeout is how long the other end has to greet, and a caller to send its request.
	handshakeTimeout = 10 * time.Second
)

// ErrKey means that rank 0 and a caller have different keys.
var ErrKey = errors.New("the two have different keys: give all ranks the same")

type request struct {
	Rank int    `json:"rank"`
	Size int    `json:"size"`
	Card []byte `json:"card"`
}

type answer struct {
	Missing string   `json:"missing,omitempty"`
	Refusal string   `json:"refusal,omitempty"`
	Cards   [][]byte `json:"cards,omitempty"`
}

type greeting struct{ job, nonce [32]byte }

func (m Meeting) greeting() greeting {
	g := greeting{job: sha256.Sum256([]byte(m.Job))}
	rand.Read(g.nonce[:])
	return g
}

func (g greeting) write(w io.Writer) error {
	_, err := w.Write(slices.Concat([]byte(meetingMagic), g.job[:], g.nonce[:]))
	return err
}

func readGreeting(r io.Reader) (g greeting, err error) {
	var magic [len(meetingMagic)]byte
	for _, part := range [][]byte{magic[:], g.job[:], g.nonce[:]} {
		if _, err := io.ReadFull(r, part); err != nil {
			return g, fmt.Errorf("no rendezvous answers there: %w", err)
		} else if string(magic[:]) != meetingMagic {
			return g, errors.New("something other than a rendezvous of this xensock release answers there")
		}
	}
	return g, nil
}

// A sealedConn is a connection after the greetings, whose messages are encrypted.
type sealedConn struct {
	conn net.Conn
	aead cipher.AEAD
	// out and in are the last nonces in each direction. Rank 0's are even, and the caller's odd.
	out, in uint64
}

func (m Meeting) seal(conn net.Conn, server, caller greeting, serving bool) *sealedConn {
	mac := hmac.New(sha256.New, []byte(m.Key))
	// A hash takes any write, and AES-GCM any key of 32 bytes.
	_ = server.write(mac)
	_ = caller.write(mac)
	block, _ := aes.NewCipher(mac.Sum(nil))
	aead, _ := cipher.NewGCM(block)
	if serving {
		return &sealedConn{conn, aead, 0, 1}
	}
	return &sealedConn{conn, aead, 1, 0}
}

func nextNonce(counter *uint64) []byte {
	*counter += 2
	return order.AppendUint64(make([]byte, 4), *counter)
}

func (c *sealedConn) send(message any) error {
	plain, err := json.Marshal(message)
	if err == nil {
		length := order.AppendUint32(nil, uint32(len(plain)+c.aead.Overhead()))
		_, err = c.conn.Write(c.aead.Seal(length, nextNonce(&c.out), plain, nil))
	}
	return err
}

func (c *sealedConn) refuseKey() { _, _ = c.conn.Write(make([]byte, 4)) }

func (c *sealedConn) receive(message any, limit int) error {
	var head [4]byte
	if _, err := io.ReadFull(c.conn, head[:]); err != nil {
		return err
	}
	length := int64(order.Uint32(head[:]))
	if length > int64(limit) {
		return fmt.Errorf("a message of %d bytes, where the limit is %d", length, limit)
	}
	body, err := io.ReadAll(io.LimitReader(c.conn, length))
	if err != nil {
		return err
	} else if int64(len(body)) < length {
		return io.ErrUnexpectedEOF
	}
	if body, err = c.aead.Open(body[:0], nextNonce(&c.in), body, nil); err != nil {
		return ErrKey
	}
	return json.Unmarshal(body, message)
}
