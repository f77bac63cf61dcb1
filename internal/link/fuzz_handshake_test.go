package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/modex"
)

// A recital is a connection on which the peer says its piece, whatever it hears.
type recital struct {
	io.Reader
	heard bytes.Buffer
}

func (r *recital) Write(p []byte) (int, error) { return r.heard.Write(p) }
func (*recital) SetDeadline(time.Time) error   { return nil }

// A prover knows the secret, and reads the transcript as late as it can.
type prover func() []byte

func (p prover) Read(b []byte) (int, error) { return copy(b, p()), nil }

// recitals are the input as it is, and with each line made into a message.
func recitals(input []byte) [][]byte {
	var mended []byte
	for line := range bytes.Lines(input) {
		mended = append(binary.BigEndian.AppendUint16(append(mended, magic...), uint16(len(line))), line...)
	}
	return [][]byte{input, mended}
}

func FuzzRankHandshake(f *testing.F) {
	self := modex.Record{Host: "vm1", Secret: modex.Secret{1}}
	valid := encode(hello{opening{1, 1, "nonce"}, Must(modex.Record{Host: "vm2"}.Pack())})
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		for form, said := range recitals(input) {
			for role, hear := range map[string]func(*greeting) error{
				"acceptor": func(g *greeting) error { return g.call(self, self) },
				"dialer":   func(g *greeting) error { return Second(g.answer(self)) },
			} {
				for _, secret := range []modex.Secret{self.Secret, {2}} {
					g := new(greeting)
					g.conn = &recital{Reader: io.MultiReader(bytes.NewReader(said), io.LimitReader(prover(func() []byte { return g.proof(secret, role) }), 32))}
					err := hear(g)
					_, badRecord := errors.AsType[*modex.SizeError](err)
					switch {
					case err == nil && secret != self.Secret:
						t.Errorf("a %s without the secret is let in", role)
					case err != nil && secret == self.Secret && form == 1 && bytes.Equal(input, valid),
						err != nil && !isAny(err, ErrStranger, errWrongProcess, io.EOF, io.ErrUnexpectedEOF) && !badRecord && !strings.Contains(err.Error(), "upgrade"):
						t.Errorf("from a %s: %v", role, err)
					}
				}
			}
		}
	}, valid, recitals(valid)[1])
}

func FuzzStreamHandshake(f *testing.F) {
	errLetIn := errors.New("let in")
	var valid [][]byte
	for _, role := range []string{roleDialer, roleListener} {
		h := streamHello{opening: opening{1, 1, "nonce"}, Role: role, Domain: 7}
		valid = append(valid, encode(h), recitals(encode(h))[1])
		h.Keyed = true
		valid = append(valid, slices.Concat(encode(h), []byte("\n"), encode(keyProof{Proof: make([]byte, 32)})))
	}
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		letIn := false
		for _, said := range recitals(input) {
			for i := range 4 {
				cfg := &StreamConfig{Domains: []grant.DomainID{7}, Key: []byte("key")[:i/2*3], Release: func() {}}
				conn := &recital{Reader: bytes.NewReader(said)}
				m := Meeting{Conn: conn, Domain: grant.NoDomain, Channel: func(context.Context) (Channel, error) { return nil, errLetIn }}
				var err error
				if i%2 == 0 {
					_, err = m.Dial(t.Context(), cfg)
				} else {
					_, err = m.Answer(t.Context(), cfg, nil)
				}
				if !errors.Is(err, errLetIn) {
					if !isAny(err, ErrStranger, ErrRefused) && !strings.Contains(conn.heard.String(), `"refusal"`) {
						t.Errorf("neither a stranger nor refused: %v", err)
					}
				} else if letIn = true; len(cfg.Key) > 0 || !bytes.Contains(said, []byte("7")) {
					t.Error("let in without the key, or from another domain")
				}
			}
		}
		if !letIn && bytes.Equal(input, valid[0]) {
			t.Error("a good hello is refused")
		}
	}, valid...)
}
