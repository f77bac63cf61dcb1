package modex

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// A tape is a connection that reads what was written to it.
type tape struct {
	net.Conn
	bytes *bytes.Buffer
}

func (t tape) Read(p []byte) (int, error)  { return t.bytes.Read(p) }
func (t tape) Write(p []byte) (int, error) { return t.bytes.Write(p) }

// Without the key, only the very bytes of a caller that has it are heard.
func FuzzMeetingWire(f *testing.F) {
	m, valid := Meeting{Key: "key"}, new(bytes.Buffer)
	Check(f, greeting{}.write(valid), m.seal(tape{bytes: valid}, greeting{}, greeting{}, false).send(request{1, 2, []byte("card")}))
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		conn := tape{bytes: bytes.NewBuffer(input)}
		theirs, err := readGreeting(conn)
		if err == nil {
			err = m.seal(conn, greeting{}, theirs, true).receive(new(request), maxRequest)
		}
		known := err == nil || errors.Is(err, ErrKey) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
			strings.Contains(err.Error(), "the limit is") || strings.Contains(err.Error(), "something other")
		if !known || (err == nil) != bytes.HasPrefix(input, valid.Bytes()) {
			t.Error(err)
		}
	}, valid.Bytes())
}

// With the key, each line is a caller's request. Rank 0 counts only the cards that it has.
func FuzzMeetingRequests(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, lines []byte) {
		s := newRoster(t.Context(), 3, []byte{0})
		for line := range bytes.Lines(lines) {
			var r request
			if json.Unmarshal(line, &r) == nil && s.admit(r) == nil && !bytes.Equal(s.cards[r.Rank], r.Card) {
				t.Errorf("%+v was let in, and its card is not there", r)
			}
		}
		present := 0
		for _, card := range s.cards {
			if len(card) > 0 && len(card) <= MaxCard {
				present++
			}
		}
		if present != s.present || !bytes.Equal(s.cards[0], []byte{0}) || (s.missing() == "") != (present == len(s.cards)) {
			t.Errorf("%d ranks are counted, with the cards %q", s.present, s.cards)
		}
	}, []byte(`{"rank":1,"size":3,"card":"Y2FyZA=="}`+"\n"+`{"rank":2,"size":3,"card":"Y2FyZA=="}`))
}
