package link

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/xensock/xensock/internal/linkhook"
	"github.com/xensock/xensock/modex"
)

// A connection begins:
//
//	dialer:    hello
//	acceptor:  hello, proof
//	dialer:    proof
//	acceptor:  choice
//	dialer:    choice, if the acceptor left it to the dialer
//
// A hello is magic, a big-endian 16-bit length and JSON. A proof is an HMAC of
// both hellos under the acceptor's secret. The end that leads keeps the first
// connection to get this far and drops the others, so one link results however
// many connections the two ends open.
const (
	magic = "xensock\n"

	oldestVersion = 1
	newestVersion = 1
)

// An opening begins every hello.
type opening struct {
	Oldest int    `json:"oldest"`
	Newest int    `json:"newest"`
	Nonce  string `json:"nonce"`
}

func newOpening() opening { return opening{oldestVersion, newestVersion, rand.Text()} }

type hello struct {
	opening
	Record []byte `json:"record"` // without secret and addresses
}

// ErrStranger means that the other end of a connection does not speak this protocol.
var ErrStranger = errors.New("something other than xensock answers there")

var errWrongProcess = errors.New("another process answers there")

// A greeting is a handshake in progress.
type greeting struct {
	conn       io.ReadWriter
	transcript []byte
}

func (g *greeting) sendHello(self modex.Record) error {
	self.Secret, self.Addrs = modex.Secret{}, nil
	record, err := self.Pack()
	if err != nil {
		return err
	}
	return g.send(hello{newOpening(), record})
}

func (g *greeting) send(v any) error {
	body := encode(v)
	message := append(binary.BigEndian.AppendUint16([]byte(magic), uint16(len(body))), body...)
	g.transcript = append(g.transcript, message...)
	return say(g.conn, message...)
}

// say sends every message that comes before the frames.
func say(conn io.Writer, message ...byte) error {
	defer linkhook.Sending("greeting")()
	_, err := conn.Write(message)
	return err
}

func (g *greeting) read(n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(g.conn, b)
	return b, err
}

// recv gives up at the first wrong byte: a stranger may have no more to say.
func (g *greeting) recv(v any) error {
	head := make([]byte, len(magic)+2)
	for have := 0; have < len(head); {
		n, err := g.conn.Read(head[have:])
		have += n
		if !strings.HasPrefix(magic, string(head[:min(have, len(magic))])) {
			return ErrStranger
		} else if err != nil {
			return err
		}
	}
	body, err := g.read(int(binary.BigEndian.Uint16(head[len(magic):])))
	if err != nil {
		return err
	}
	g.transcript = append(append(g.transcript, head...), body...)
	if err := json.Unmarshal(body, v); err != nil {
		return fmt.Errorf("%w: %w", ErrStranger, err)
	}
	return nil
}

func (h opening) checkVersion() error {
	if max(h.Oldest, oldestVersion) > min(h.Newest, newestVersion) {
		return fmt.Errorf("it speaks link versions %d to %d, and we %d to %d: upgrade the older xensock", h.Oldest, h.Newest, oldestVersion, newestVersion)
	}
	return nil
}

func (g *greeting) proof(secret modex.Secret, role string) []byte {
	mac := hmac.New(sha256.New, secret[:])
	mac.Write([]byte(role))
	mac.Write(g.transcript)
	return mac.Sum(nil)
}

func (g *greeting) sendProof(secret modex.Secret, role string) error {
	return say(g.conn, g.proof(secret, role)...)
}

func (g *greeting) checkProof(secret modex.Secret, role string) error {
	got, err := g.read(sha256.Size)
	if err == nil && !hmac.Equal(got, g.proof(secret, role)) {
		return errWrongProcess
	}
	return err
}

// call is the dialer's side of the proofs.
func (g *greeting) call(self, peer modex.Record) error {
	if err := g.sendHello(self); err != nil {
		return err
	}
	var h hello
	if err := g.recv(&h); err != nil {
		return err
	}
	if err := g.checkProof(peer.Secret, "acceptor"); err != nil {
		return err
	}
	if err := h.checkVersion(); err != nil {
		return err
	}
	return g.sendProof(peer.Secret, "dialer")
}

// answer is the acceptor's side of the proofs. It returns the caller's record.
func (g *greeting) answer(self modex.Record) (modex.Record, error) {
	var h hello
	if err := g.recv(&h); err != nil {
		return modex.Record{}, err
	}
	if err := errors.Join(g.sendHello(self), g.sendProof(self.Secret, "acceptor"), h.checkVersion()); err != nil {
		return modex.Record{}, err
	}
	if err := g.checkProof(self.Secret, "dialer"); err != nil {
		return modex.Record{}, err
	}
	return modex.Unpack(h.Record, "the caller")
}
