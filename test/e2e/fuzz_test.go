package e2e

import (
	"encoding/binary"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzPutAndGetRequests(f *testing.F) {
	// As in remote.h and testdata/fuzz_remote.c.
	const put, get, most, noReply = 0, 1, 4096, 4097
	type header struct {
		Kind, Unused            uint32
		Ticket, Address, Length uint64
	}
	type outcome struct{ Served, Reply uint64 }
	request := func(h header, body int) []byte {
		return append(Must(binary.Append(nil, binary.NativeEndian, h)), make([]byte, body)...)
	}
	c := fuzzkit.Sanitized(f, "testdata/fuzz_remote.c")
	fuzzkit.Fuzz(f, func(t *testing.T, message []byte) {
		message = message[:min(len(message), most)]
		var h header
		n, short := binary.Decode(message, binary.NativeEndian, &h)
		got, want, body := outcome{}, outcome{0, noReply}, uint64(len(message)-n)
		switch {
		case short != nil:
		case h.Kind == put && body < h.Length:
			want = outcome{1, noReply}
		case h.Kind == put && body == h.Length:
			want = outcome{1, 0}
		case h.Kind == get && body == 0:
			want = outcome{1, min(h.Length, most)}
		}
		answer, err := c.Ask(message)
		Check(t, err, Second(binary.Decode(answer, binary.NativeEndian, &got)))
		if got != want {
			t.Errorf("%+v with %d bytes: got %+v, want %+v", h, body, got, want)
		}
	}, request(header{Kind: put, Length: 20}, 20), request(header{Kind: get, Length: 100}, 0), request(header{Kind: put, Address: 4, Length: 100}, 16))
}
