package handshake

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"slices"

	"github.com/xensock/xensock/modex"
)

// An Introduction is the first letter that a rank puts into a neighbour's mailbox. It has the
// sender's rank (4 bytes, big-endian), its sealed secret, and its address record without that
// secret. With these, the mailbox's owner can call a sender of which it has never heard.
type Introduction []byte

const secretAt, recordAt = 4, 4 + len(modex.Secret{})

// An Introducer writes one rank's introductions.
type Introducer struct {
	rank   uint32
	secret modex.Secret
	record []byte
}

// NewIntroducer needs a record that can be packed.
func NewIntroducer(self modex.Record) Introducer {
	i := Introducer{rank: self.Process.Rank, secret: self.Secret}
	self.Secret = modex.Secret{}
	i.record, _ = self.Pack() // The rank has published this record.
	return i
}

// To returns the introduction for the rank that has the given secret.
func (i Introducer) To(owners modex.Secret) Introduction {
	rank := binary.BigEndian.AppendUint32(nil, i.rank)
	sealed := toggleSeal(i.secret, rank, owners)
	return slices.Concat(rank, sealed[:], i.record)
}

// Rank returns the sender's rank, and reports false if the letter is too short to be an introduction.
func (in Introduction) Rank() (uint32, bool) {
	if len(in) < recordAt {
		return 0, false
	}
	return binary.BigEndian.Uint32(in), true
}

// Record returns the sender's whole record, given the secret of the mailbox's owner. Rank must have succeeded.
func (in Introduction) Record(owners modex.Secret) (modex.Record, error) {
	record, err := modex.Unpack(in[recordAt:], "the sender")
	record.Secret = toggleSeal(modex.Secret(in[secretAt:]), in[:secretAt], owners)
	return record, err
}

// toggleSeal seals a secret that is plain, and opens one that is sealed.
func toggleSeal(secret modex.Secret, rank []byte, owners modex.Secret) modex.Secret {
	seal := sha256.Sum256(slices.Concat([]byte("mailbox"), owners[:], rank))
	subtle.XORBytes(secret[:], secret[:], seal[:])
	return secret
}
