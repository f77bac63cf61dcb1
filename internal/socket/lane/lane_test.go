package lane

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/rings"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/ringbuf"
)

// newPairs returns both ends' views of the smallest rings.
func newPairs(t *testing.T) (a, b *rings.Pair) { return acceptedPairs(t, false) }

func acceptedPairs(t *testing.T, movable bool) (a, b *rings.Pair) {
	backend := Must(grant.OpenLocal())
	t.Cleanup(func() { backend.Close() })
	a = &rings.Pair{Backend: backend, Via: backend.Identity(), Size: rings.MinSize}
	b = &rings.Pair{Backend: backend, Via: backend.Identity(), Size: rings.MinSize}
	fromA, fromB := Must(a.Offer(nil, nil)), Must(b.Offer(nil, nil))
	fromA.Movable, fromB.Movable = movable, movable
	Check(t, a.Accept(t.Context(), fromB, nil), b.Accept(t.Context(), fromA, nil))
	return a, b
}

func newLanes(t *testing.T) (a, b *Lane) {
	pairA, pairB := newPairs(t)
	return Must(New(pairA)), Must(New(pairB))
}

// A model is what one direction of a lane should hold.
type model struct {
	out *Outbound
	in  *Inbound

	open    bool // the writer has not ended its segment
	pending bool // the reader has not finished it
	offset  uint64
	records [][]byte
	used    int // of the first record

	finished, full int // how often each has happened
}

func (m *model) write(t *testing.T, random *rand.Rand) {
	switch {
	case !m.pending:
		m.offset += random.Uint64N(1 << 34)
		m.out.Begin(m.offset)
		m.open = true
		m.pending = true
	case !m.open:
	case random.IntN(30) == 0:
		m.out.End()
		m.open = false
	default:
		room, err := m.out.Reserve(1 + random.IntN(m.out.Longest()))
		if errors.Is(err, ringbuf.ErrFull) && len(m.records) > 0 {
			m.full++
			return
		}
		Check(t, err)
		for i := range room {
			room[i] = byte(random.Uint32())
		}
		m.records = append(m.records, bytes.Clone(room))
		m.out.Commit(0, 0, len(room))
	}
}

func (m *model) read(t *testing.T, random *rand.Rand) {
	if !m.pending {
		return
	}
	if ready := m.in.Ready(); ready != (len(m.records) > 0 || !m.open) {
		t.Fatalf("Ready is %v with %d records, and open is %v", ready, len(m.records), m.open)
	}
	data, err := m.in.Next()
	switch {
	case len(m.records) > 0:
		if err != nil || !bytes.Equal(data, m.records[0][m.used:]) {
			t.Fatalf("got %d bytes and %v, want the last %d of a record", len(data), err, len(m.records[0])-m.used)
		}
		n := min(random.IntN(2*len(data)), len(data))
		m.in.Consume(n)
		m.used += n
		if n == len(data) {
			m.records = m.records[1:]
			m.used = 0
		}
	case m.open && errors.Is(err, ringbuf.ErrEmpty):
	case !m.open && errors.Is(err, io.EOF):
		m.in.Finish()
		m.pending = false
		m.finished++
	default:
		t.Fatalf("with no record, and open %v: %v", m.open, err)
	}
}

func (m *model) check(t *testing.T) {
	if offset, ok := m.in.Segment(); ok != m.pending || ok && offset != m.offset {
		t.Fatalf("Segment is %d, %v; want %d, %v", offset, ok, m.offset, m.pending)
	}
	got := [...]bool{m.out.IsOpen(), m.out.CanBegin(), m.in.Ended(), m.in.AtRecord(), m.in.Retired()}
	want := [...]bool{m.open, !m.pending, m.pending && !m.open, m.used == 0, false}
	if got != want {
		t.Fatalf("IsOpen, CanBegin, Ended, AtRecord and Retired are %v; want %v", got, want)
	}
}

func TestSegmentsFollowAModel(t *testing.T) {
	fuzzkit.Rounds(t, 3, func(t *testing.T, random *rand.Rand) {
		pairA, pairB := newPairs(t)
		// The second time, the pages are those that the first has left in any state.
		for range 2 {
			a, b := Must(New(pairA)), Must(New(pairB))
			models := []*model{{out: &a.Out, in: &b.In}, {out: &b.Out, in: &a.In}}
			for range 10000 {
				m := models[random.IntN(2)]
				if random.IntN(2) == 0 {
					m.write(t, random)
				} else {
					m.read(t, random)
				}
				m.check(t)
			}
			for _, m := range models {
				if m.finished == 0 || m.full == 0 {
					t.Errorf("%d segments were finished, and the ring was full %d times", m.finished, m.full)
				}
				m.out.Retire()
			}
			pairA.Clear()
			pairB.Clear()
		}
	})
}

func TestARetiredWriterLeavesItsSegmentAndBeginsNoOther(t *testing.T) {
	a, b := newLanes(t)
	a.Out.Begin(7)
	a.Out.Put(0, []byte("last"))
	a.Out.Retire()
	if data, err := b.In.Next(); string(data) != "last" || !b.In.Retired() || a.In.Retired() {
		t.Fatalf("%q, %v; retired: %v, and the other way %v", data, err, b.In.Retired(), a.In.Retired())
	}
	b.In.Consume(4)
	if _, err := b.In.Next(); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
	b.In.Finish()
	if a.Out.CanBegin() {
		t.Error("it may begin again")
	}
}

func TestThePeerSeesTheFirstCauseAndTheRelease(t *testing.T) {
	a, b := newLanes(t)
	a.Leave(Idle)
	a.Leave(Closed)
	b.Release()
	b.In.NoteTCPRead(1 << 40)
	if b.PeerCause() != Idle || a.PeerCause() != Wanted {
		t.Errorf("the causes are %d and %d", b.PeerCause(), a.PeerCause())
	}
	if !a.PeerReleased() || b.PeerReleased() {
		t.Errorf("released: %v and %v", a.PeerReleased(), b.PeerReleased())
	}
	if a.Out.PeerTCPRead() != 1<<40 || b.Out.PeerTCPRead() != 0 {
		t.Errorf("read from TCP: %d and %d", a.Out.PeerTCPRead(), b.Out.PeerTCPRead())
	}
}

func TestAnAbandonedPairLooksRetired(t *testing.T) {
	a, b := newLanes(t)
	Abandon(a.Pair)
	if _, begun := b.In.Segment(); begun || !b.In.Retired() {
		t.Errorf("begun: %v, retired: %v", begun, b.In.Retired())
	}
}

func TestDamageIsNeitherAnEndNorData(t *testing.T) {
	for name, damage := range map[string]func(*Lane){
		"a record is wiped": func(l *Lane) {
			l.Out.Put(0, []byte("lost"))
			l.Out.End()
			clear(l.Pair.Out.Data)
		},
		"the end is moved":  func(l *Lane) { l.Out.End(); l.own[endWord].Add(64) },
		"a record is empty": func(l *Lane) { Must(l.Out.Reserve(1)); l.Out.Commit(0, 0, 0) },
	} {
		a, b := newLanes(t)
		a.Out.Begin(0)
		damage(a)
		if data, err := b.In.Next(); !errors.Is(err, ringbuf.ErrCorrupt) || !b.In.Ready() {
			t.Errorf("%s: %q, %v, ready: %v", name, data, err, b.In.Ready())
		}
	}
}
