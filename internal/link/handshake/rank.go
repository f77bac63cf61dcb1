package handshake

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/modex"
)

// Between ranks, each proof is under the secret in the acceptor's address record:
//
//	dialer:    hello
//	acceptor:  hello, proof
//	dialer:    proof, introduction
//
// The introduction tells the dialer's own secret. The acceptor needs that to call back,
// and to know the same process when it calls again.
const roleDialer, roleAcceptor, roleSeal = "dialer", "acceptor", "seal"

type introduction struct {
	// Record is the dialer's address record, with its secret sealed.
	Record []byte `json:"record"`
	Redial bool   `json:"redial,omitempty"`
}

// A Caller is a rank that has dialled, and has proved itself.
type Caller struct {
	Record  modex.Record
	Version frame.Version
	// Redial is set if the caller's end of the link has had a connection before.
	Redial bool
}

// ErrWrongProcess means that the other end does not know the secret.
var ErrWrongProcess = errors.New("another process answers there")

// DialRank is the side of the rank that has dialled.
func DialRank(conn io.ReadWriter, self, peer modex.Record, redial bool) (frame.Version, error) {
	e := exchange{conn: conn}
	if err := e.send(rankVersions.newOpening()); err != nil {
		return 0, err
	}
	var hello opening
	if err := e.recv(&hello); err != nil {
		return 0, err
	}
	if err := e.checkRankProof(peer.Secret, roleAcceptor); err != nil {
		return 0, err
	}
	version, err := rankVersions.agree(hello)
	if err != nil {
		return 0, err
	}
	if err := write(conn, e.proof(peer.Secret, roleDialer)); err != nil {
		return 0, err
	}
	subtle.XORBytes(self.Secret[:], self.Secret[:], e.proof(peer.Secret, roleSeal))
	record, err := self.Pack()
	if err != nil {
		return 0, err
	}
	return version, e.send(introduction{record, redial})
}

// AcceptRank is the side of the rank that has accepted.
func AcceptRank(conn io.ReadWriter, self modex.Record) (Caller, error) {
	e := exchange{conn: conn}
	var hello opening
	if err := e.recv(&hello); err != nil {
		return Caller{}, err
	}
	// A dialer of another version gets its answer too, so that it can tell the user.
	helloErr := e.send(rankVersions.newOpening())
	proofErr := write(conn, e.proof(self.Secret, roleAcceptor))
	version, versionErr := rankVersions.agree(hello)
	if err := errors.Join(helloErr, proofErr, versionErr); err != nil {
		return Caller{}, err
	}
	if err := e.checkRankProof(self.Secret, roleDialer); err != nil {
		return Caller{}, err
	}
	seal := e.proof(self.Secret, roleSeal)
	var intro introduction
	if err := e.recv(&intro); err != nil {
		return Caller{}, err
	}
	record, err := modex.Unpack(intro.Record, "the caller")
	if err != nil {
		return Caller{}, fmt.Errorf("%w: %w", ErrStranger, err)
	}
	subtle.XORBytes(record.Secret[:], record.Secret[:], seal)
	return Caller{record, version, intro.Redial}, nil
}

func (e *exchange) checkRankProof(secret modex.Secret, role string) error {
	got := make([]byte, sha256.Size)
	if _, err := io.ReadFull(e.conn, got); err != nil {
		return err
	} else if !hmac.Equal(got, e.proof(secret, role)) {
		return ErrWrongProcess
	}
	return nil
}
