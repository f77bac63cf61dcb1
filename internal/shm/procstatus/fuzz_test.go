package procstatus

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzDecode(f *testing.F) {
	encoded := Status{PID: 7, Command: "a.out", Label: "rank 3", Holds: []string{"xen"}, Links: []Row{{Peer: "vm2", Shared: 1, Backend: "xen", SharedSent: 9}, {Peer: "vm3", TCP: 1, Why: "far"}}}.Encode()
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		// Hardly any input would get past the checksum by itself.
		mended := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(Magic), uint32(len(input))), crc32.ChecksumIEEE(input))
		for _, encoded := range [][]byte{input, append(mended, input...)} {
			c, err := Decode(encoded)
			if err != nil && !errors.Is(err, ErrNone) || strings.ContainsFunc(c.String(), func(r rune) bool { return r < ' ' }) {
				t.Errorf("%q, %v", c, err)
			}
			if again, err := Decode(c.Encode()); err != nil || again.PID != c.PID || again.Label != clip(c.Label, maxText) || bytesOf(again) != bytesOf(c) {
				t.Errorf("%#v came back as %#v, %v", c, again, err)
			}
		}
	}, encoded, encoded[headSize:])
}

func bytesOf(c Status) (sum uint64) {
	for _, row := range c.Links {
		sum += row.Bytes()
	}
	return sum
}
