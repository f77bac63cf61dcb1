package compat

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"net"
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// The tags of btl's messages that a peer uses.
const tagEager, tagCredit, tagBye = 1, 6, 7

// attend is rank 1 at the rendezvous of a job of two. It returns rank 0's address record.
func (r release) attend(t *testing.T, address, key string, record []byte, versions []int) []byte {
	p := r.on(t, Must(net.Dial("tcp", address)))
	name := sha256.Sum256(nil)
	start := append([]byte("xsmeet1\n"), name[:]...)
	p.expect("the greeting", start)
	theirs, own := slices.Concat(start, p.read(32)), slices.Concat(start, make([]byte, 32))
	sealer := Must(cipher.NewGCM(Must(aes.NewCipher(mac([]byte(key), theirs, own)))))
	nonce := func(count uint64) []byte { return be.AppendUint64(make([]byte, 4), count) }

	card := r.encode(object{"record": record, "versions": versions, "modules": []string{"xensock", "self"}, "exclusivity": 65535})
	request := sealer.Seal(nil, nonce(3), r.encode(object{"rank": 1, "size": 2, "card": card}), nil)
	p.write(own, be.AppendUint32(nil, uint32(len(request))), request)
	for count := uint64(2); ; count += 2 {
		var answer struct {
			Refusal string
			Cards   [][]byte
		}
		Check(t, json.Unmarshal(Must(sealer.Open(nil, nonce(count), p.read(int(be.Uint32(p.read(4)))), nil)), &answer))
		if answer.Refusal != "" {
			t.Fatal(answer.Refusal)
		} else if answer.Cards != nil {
			var card struct{ Record []byte }
			Check(t, json.Unmarshal(answer.Cards[0], &card))
			return card.Record
		}
	}
}

// recvOfJob passes over credit, which a peer does not send enough to need.
func (p *peer) recvOfJob() (tag byte, data []byte) {
	for tag = tagCredit; tag == tagCredit; tag, data = p.recvMessage() {
	}
	return tag, data
}
