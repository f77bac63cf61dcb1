package handshake

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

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
	hello := encode(rankVersions.newOpening())
	valid := slices.Concat(hello, []byte("\n"), encode(introduction{Record: Must(modex.Record{Host: "vm2"}.Pack())}))
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		// The first line comes before the proof, and the rest after it.
		first, rest, _ := bytes.Cut(input, []byte("\n"))
		for form, said := range recitals(first) {
			for role, hear := range map[string]func(io.ReadWriter) error{
				roleAcceptor: func(conn io.ReadWriter) error { return Second(DialRank(conn, self, self, false)) },
				roleDialer:   func(conn io.ReadWriter) error { return Second(AcceptRank(conn, self)) },
			} {
				for _, secret := range []modex.Secret{self.Secret, {2}} {
					conn := new(recital)
					prove := prover(func() []byte {
						// The acceptor has sent its proof too, which is no part of the transcript.
						heard := conn.heard.Bytes()
						transcript := slices.Concat(heard, said)
						if role == roleDialer {
							transcript = slices.Concat(said, heard[:max(len(heard)-sha256.Size, 0)])
						}
						return (&exchange{transcript: transcript}).proof(secret, role)
					})
					conn.Reader = io.MultiReader(bytes.NewReader(said), io.LimitReader(prove, sha256.Size), bytes.NewReader(recitals(rest)[form]))
					err := hear(conn)
					switch {
					case err == nil && secret != self.Secret:
						t.Errorf("a %s without the secret is let in", role)
					case err != nil && secret == self.Secret && form == 1 && bytes.Equal(input, valid),
						err != nil && !IsAny(err, ErrStranger, ErrWrongProcess, io.EOF, io.ErrUnexpectedEOF) && !strings.Contains(err.Error(), "upgrade"):
						t.Errorf("from a %s: %v", role, err)
					}
				}
			}
		}
	}, valid, recitals(hello)[1])
}

func FuzzStreamHandshake(f *testing.F) {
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
				cfg := &Terms{Domains: []grant.DomainID{7}, Key: []byte("key")[:i/2*3]}
				conn := &recital{Reader: bytes.NewReader(said)}
				var err error
				if i%2 == 0 {
					_, err = cfg.DialStream(conn, grant.NoDomain)
				} else {
					_, err = cfg.AcceptStream(conn, grant.NoDomain, nil)
				}
				if err != nil {
					if !IsAny(err, ErrStranger, ErrRefused, io.EOF, io.ErrUnexpectedEOF) && !strings.Contains(conn.heard.String(), `"refusal"`) {
						t.Errorf("neither a stranger nor refused: %v", err)
					}
					continue
				}
				letIn = true
				if len(cfg.Key) > 0 || !bytes.Contains(said, []byte("7")) {
					t.Error("let in without the key, or from another domain")
				}
			}
		}
		if !letIn && bytes.Equal(input, valid[0]) {
			t.Error("a good hello is refused")
		}
	}, valid...)
}

func encode(v any) []byte { return Must(json.Marshal(v)) }

func TestVersions(t *testing.T) {
	if version, err := streamVersions.agree(opening{Oldest: 1, Newest: 7}); version != 1 || err != nil {
		t.Errorf("a later release that still speaks ours: %d, %v", version, err)
	}
	if _, err := streamVersions.agree(opening{Oldest: 2, Newest: 7}); err == nil || !strings.Contains(err.Error(), "2 to 7") {
		t.Errorf("one that does not: %v", err)
	}
}
