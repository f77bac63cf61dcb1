package link_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/stream"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/ringbuf"
)

// A fedChannel has what the test says, and takes anything.
type fedChannel struct{ unread []byte }

func (c *fedChannel) Read(p []byte) (int, error) {
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (*fedChannel) Write(parts [][]byte) (int, error) { return len(slices.Concat(parts...)), nil }
func (*fedChannel) Watch(func(), bool) error          { return nil }
func (*fedChannel) Silence() time.Duration            { return 0 }
func (*fedChannel) Lag() time.Duration                { return 0 }
func (*fedChannel) Close()                            {}

// streamPolicy is the configuration of a stream's link. It never spins, because the time
// stands still in package synctest.
func streamPolicy(backends ...grant.Backend) *Config {
	cfg := (&stream.Config{Config: Config{Backends: Fixed(backends), RingSize: rings.MinSize}}).ForLink()
	cfg.Spin = false
	return cfg
}

// fedLink returns a link whose peer is the test.
func fedLink(cfg *Config) (l *Link, feed func([]byte)) {
	l, c := New(cfg, "the fuzzer", true, Hooks{}), new(fedChannel)
	l.Attach(c, frame.StreamVersion)
	return l, c.feeder(l)
}

// idleLink is fedLink for a link that holds no rounds.
func idleLink() (l *Link, feed func([]byte)) {
	l, c := New(streamPolicy(), "the fuzzer", true, Hooks{}), new(fedChannel)
	l.AttachIdle(c)
	return l, c.feeder(l)
}

func (c *fedChannel) feeder(l *Link) func([]byte) {
	return func(b []byte) {
		for c.unread = b; len(c.unread) > 0 && l.Context().Err() == nil; {
			l.Conn().Serve()
		}
	}
}

func framed(kind frame.Kind, flags ringbuf.Flags, body string) []byte {
	return append(frame.AppendHeader(nil, kind, 7, flags, len(body)), body...)
}

const creditBefore = frame.Window - 1000

// A reading is what a link on TCP has made of some bytes.
type reading struct {
	messages string // as testdata/fuzz.c writes them
	credit   uint64
	end      string
}

func readInGo(t *testing.T, credit uint64, input []byte) reading {
	l, feed := idleLink()
	feed(framed(frame.Marker, 0, "{}"))
	Check(t, l.MoveToTCP())
	l.FastPath().Lease.Credit.Store(credit)
	feed(input)
	var messages []byte
	for m, err := l.TryRecv(); err == nil; m, err = l.TryRecv() {
		messages = append(binary.NativeEndian.AppendUint64(messages, uint64(len(m.Payload))<<8|uint64(m.Tag)), m.Payload...)
	}
	end := context.Cause(l.Context())
	credit = l.FastPath().Lease.Credit.Load()
	if end != nil && !IsAny(end, ErrProtocol, ErrPeerLost) || credit > frame.Window || len(messages) > len(input) {
		t.Errorf("%d bytes of messages, a credit of %d, and %v", len(messages), credit, end)
	}
	return reading{string(messages), credit, fmt.Sprint(end)}
}

// forLease lets the input's length choose the room and the pieces.
func forLease(input []byte) []byte {
	return append(Must(binary.Append(nil, binary.NativeEndian, []uint64{64 << (len(input) % 3), 3 << (len(input) % 7), creditBefore})), input...)
}

var soundFrames = func() [][]byte {
	data, number := framed(frame.Data, 0, "a message of some length"), "\x00\x00\x00\x00\x00\x00\x01\x00"
	return [][]byte{
		slices.Repeat(data, 12),
		slices.Concat(data, framed(frame.Credit, 0, number), framed(frame.Ack, 0, number), framed(frame.Data, 0, ""), framed(frame.Credit, 0, number), data),
		slices.Concat(data, framed(frame.Data, ringbuf.More, "in"), framed(frame.Data, ringbuf.More|ringbuf.Continued, "three"), framed(frame.Data, ringbuf.Continued, "pieces")),
		slices.Concat(framed(frame.Ping, 0, number), framed(frame.Wake, 0, frame.WakeClosed), data, framed(frame.End, 0, number), framed(frame.Abort, 0, "why")),
	}
}()

// It must make no difference whether C has read the socket before Go.
func FuzzFramesInGoAndC(f *testing.F) {
	c := fuzzkit.Sanitized(f, "testdata/fuzz.c")
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		answer, err := c.Ask(forLease(input))
		Check(t, err)
		at := 0
		for word := binary.NativeEndian.Uint64; word(answer[at:]) != math.MaxUint64; {
			at += 8 + int(word(answer[at:])>>8)
		}
		got := readInGo(t, binary.NativeEndian.Uint64(answer[at+8:]), answer[at+16:])
		got.messages = string(answer[:at]) + got.messages
		if want := readInGo(t, creditBefore, input); got != want {
			t.Errorf("with C: %#v\nwithout: %#v", got, want)
		}
	}, soundFrames...)
}

func TestARemovedBoundsCheckIsCaught(t *testing.T) {
	var inputs [][]byte
	for _, input := range fuzzkit.Corpus(t, soundFrames...) {
		inputs = append(inputs, forLease(input))
	}
	flaw := fuzzkit.Flaw{Header: "internal/link/fastpath/lease.h", Old: "length > (uint64_t) (end - frame)", New: "false"}
	fuzzkit.Sanitized(t, "testdata/fuzz.c", flaw).Catches(t, inputs)
}

// A line of a play is a letter, and the body of a frame: data, credit, ping, wake,
// abort, proposal, offer, verdict, marker or end. After r, a record's flags and
// payload go into the ring last offered.
const (
	frameLetters = "?dcpwaPOVMe"

	playRings = `P{"want":0,"ring_versions":[1],"backends":[{"kind":KIND,"scope":SCOPE,"domain":1}]}
O{"size":4096,"ticket":"TICKET","proof":"cHJvb2Ygb2YgMTYgYnl0ZQ=="}
V{}
M{"position":0}
r0one,
r1two,
r2three,
`
	playClose = "e\x00\x00\x00\x00\x00\x00\x00\x12\nP{\"want\":2}\n"
	playOnTCP = playRings + `P{"want":1}
M{"position":192}
dfour
` + playClose + `M{}`
)

// play returns what a link gets from a peer that follows the lines, and why it ends.
func play(own, peer grant.Backend, lines string, receive func(*Link, *stream.Stream) ([]byte, error)) (got []byte, end error) {
	l, feed := fedLink(streamPolicy(own))
	s := stream.New(l, new(stream.Config), grant.NoDomain)
	var ring *ringbuf.Writer
	drain := func() {
		synctest.Wait()
		for end = nil; end == nil; {
			var more []byte
			more, end = receive(l, s)
			got = append(got, more...)
		}
	}
	names := strings.NewReplacer("KIND", string(Must(json.Marshal(grant.Region))), "SCOPE", string(Must(json.Marshal(peer.Identity().Scope))))
	for line := range strings.SplitSeq(names.Replace(lines), "\n") {
		drain()
		if line == "" {
			continue
		}
		if strings.Contains(line, "TICKET") {
			pages, ticket, err := peer.Offer(own.Identity(), rings.DataOffset+rings.MinSize)
			if err != nil {
				break
			}
			defer pages.Close()
			copy(pages.Bytes(), "proof of 16 byte")
			ring, line = new(ringbuf.Writer), strings.Replace(line, "TICKET", base64.StdEncoding.EncodeToString(ticket), 1)
			_ = ring.Init(ringbuf.Memory{Data: pages.Bytes()[rings.DataOffset:], Writer: pages.Bytes()[rings.WriterOffset:], Reader: make([]byte, ringbuf.StateSize)})
		}
		if line[0] != 'r' || ring == nil || len(line) < 2 {
			feed(framed(frame.Kind(strings.IndexByte(frameLetters, line[0])), 0, line[1:]))
		} else if room, err := ring.Reserve(len(line) - 2); err == nil {
			ring.Commit(0, ringbuf.Flags(line[1]&3), copy(room, line[2:]))
		}
	}
	drain()
	feed(framed(frame.Abort, 0, "the play is over"))
	<-l.Entered(Ended)
	drain()
	return got, end
}

func FuzzRoundsAndRecords(f *testing.F) {
	path := RegionFile(f, 1<<20)
	own, peer := Must(grant.OpenRegion(path)), Must(grant.OpenRegion(path))
	defer own.Close()
	defer peer.Close()
	receivers := map[error]func(*Link, *stream.Stream) ([]byte, error){
		ErrClosed: func(l *Link, _ *stream.Stream) ([]byte, error) {
			defer l.Release()
			m, err := l.TryRecv()
			return bytes.Clone(m.Payload), err
		},
		io.EOF: func(_ *Link, s *stream.Stream) ([]byte, error) {
			_ = s.SetReadDeadline(time.Now().Add(time.Microsecond))
			data := make([]byte, 3)
			n, err := s.Read(data)
			return data[:n], err
		},
	}
	fuzzkit.Fuzz(f, func(t *testing.T, lines string) {
		synctest.Test(t, func(t *testing.T) {
			for orderly, receive := range receivers {
				got, end := play(own, peer, lines, receive)
				if !IsAny(end, orderly, ErrProtocol, ErrPeerLost, ErrNotShared, ringbuf.ErrCorrupt) || len(got) > len(lines) ||
					lines == playOnTCP && (string(got) != "one,two,three,four" || !errors.Is(end, orderly)) {
					t.Errorf("%q, and then %v", got, end)
				}
				if space := own.Space(); space.Free != space.Total {
					t.Errorf("pages were kept: %+v", space)
				}
			}
		})
	}, playOnTCP, playRings+strings.Replace(playRings, `"position":0`, `"position":192`, 1)+"p\x00\x00\x00\x00\x00\x00\x00\xc0\nwclosed",
		strings.Replace(playRings, "V{}", `V{"refusal":"no","elsewhere":true}`, 1), `P{"want":0,"require":true,"fixed":true,"ring_versions":[1],"lacks":"all"}`)
}
