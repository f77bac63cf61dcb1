package vmnet

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// noSignals are those of a channel that the test looks at by itself.
type noSignals struct{}

func (noSignals) notifyPeer()        {}
func (noSignals) schedule()          {}
func (noSignals) moved(direction)    {}
func (noSignals) peerDeath() error   { return nil }
func (noSignals) lag() time.Duration { return 0 }
func (noSignals) close()             {}

// Each step is how far the peer claims to have written beyond what this end has
// read, how far it lags in reading, and a length to read and write.
func FuzzChannel(f *testing.F) {
	type step struct {
		Ahead, Behind uint64
		Length        uint8
	}
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		c := &Channel{own: pipeOf(make([]byte, 160)), peer: pipeOf(make([]byte, 160)), signals: noSignals{}}
		size := uint64(len(c.own.data))
		for i := range c.peer.data {
			c.peer.data[i] = byte(i)
		}
		var s step
		for steps := bytes.NewReader(input); binary.Read(steps, binary.LittleEndian, &s) == nil; {
			read, taken, p := c.read, c.taken, make([]byte, s.Length)
			lie := s.Ahead > size || s.Behind > c.written-taken
			c.peer.written.Store(read + s.Ahead)
			c.peer.read.Store(c.written - s.Behind)
			n, readErr := c.Read(p)
			_, writeErr := c.Write([][]byte{p, p})
			if err := errors.Join(readErr, writeErr); lie != (err != nil) || lie && !strings.Contains(err.Error(), "corrupt") {
				t.Fatalf("%+v: %v", s, err)
			} else if lie {
				return
			}
			if uint64(n) != min(s.Ahead, uint64(s.Length)) || n > 0 && p[n-1] != byte((read+uint64(n)-1)%size) || c.written-c.taken > size {
				t.Fatalf("%+v: read %v, and %d bytes are under way", s, p[:n], c.written-c.taken)
			}
		}
	}, Must(binary.Append(nil, binary.LittleEndian, []step{{50, 0, 40}, {90, 30, 80}, {10, 0, 200}, {0, 5, 1}})))
}

func FuzzOffersAndVerdicts(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		c := &Call{unread: *bytes.NewBuffer(input), ended: io.EOF}
		body, err := c.receive()
		if err == nil && (len(body) > maxBody || !bytes.HasPrefix(input, append(binary.BigEndian.AppendUint16([]byte{byte(succeeded)}, uint16(len(body))), body...))) {
			t.Errorf("it gives %q", body)
		} else if err != nil && (!strings.HasPrefix(err.Error(), "it ") && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) || strings.ContainsAny(err.Error(), "\x00\x1b\n")) {
			t.Errorf("%q", err)
		}
	}, []byte("k\x00\x14sixteen of proof1234"), []byte("s\x00\x04full"), []byte("f\x00\x03why"))
}

func FuzzXenNotes(f *testing.F) {
	const received, sent = 1<<32 - 2, 7
	segment := func(head segmentHeader, data string) []byte {
		return append(Must(binary.Append(nil, binary.BigEndian, head)), data...)
	}
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		input = input[:min(len(input), windowSize)] // a full one would be answered, through xenstore
		for _, value := range []string{string(input), base64.StdEncoding.EncodeToString(input)} {
			w := &storeStream{head: segmentHeader{Received: received, Offset: sent}, out: []byte("unacknowledged")}
			err := w.take(value)
			if err != nil && !errors.Is(err, io.EOF) {
				if !strings.Contains(err.Error(), "corrupt") || len(w.in) > 0 {
					t.Errorf("%q, %v", w.in, err)
				}
				continue
			}
			in, out := slices.Clone(w.in), string(w.out)
			if w.head.Received-received != uint32(len(in)) || "unacknowledged"[w.head.Offset-sent:] != out || !bytes.HasSuffix(Must(base64.StdEncoding.DecodeString(value)), in) {
				t.Errorf("%+v, with %q in and %q out", w.head, in, out)
			}
			if again := w.take(value); !errors.Is(again, err) || !bytes.Equal(w.in, in) || string(w.out) != out {
				t.Errorf("read again, it leaves %q in and %q out: %v", w.in, w.out, again)
			}
		}
	}, segment(segmentHeader{sent, received, false}, "hello"), segment(segmentHeader{sent + 5, received - 2, true}, "..bye"))
}
