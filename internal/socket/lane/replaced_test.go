package lane

import (
	"bytes"
	"errors"
	"testing"

	"github.com/xensock/xensock/internal/link/rings"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

func newGuardedLanes(t *testing.T) (a, b *Lane) {
	pairA, pairB := acceptedPairs(t, true)
	return Must(New(pairA)), Must(New(pairB))
}

// snapshot returns a function that puts back what an end has now written.
func snapshot(p *rings.Pair) (restore func()) {
	// The writer's state runs on to the end of the offer.
	pages := p.Out.Writer
	saved := bytes.Clone(pages)
	return func() { copy(pages, saved) }
}

func writeSegment(l *Lane, offset uint64, text string) {
	l.Out.Begin(offset)
	l.Out.Commit(0, 0, copy(Must(l.Out.Reserve(len(text))), text))
	l.Out.End()
}

func readSegment(t *testing.T, l *Lane, want string) {
	t.Helper()
	if data, err := l.In.Next(); string(data) != want {
		t.Fatalf("%q, %v; want %q", data, err, want)
	}
	l.In.Consume(len(want))
	l.In.Finish()
}

func expectReplaced(t *testing.T, in *Inbound) {
	t.Helper()
	offset, ok := in.Segment()
	if _, err := in.Next(); offset != 0 || !ok || !in.Ready() || !errors.Is(err, ringbuf.ErrReplaced) {
		t.Errorf("a segment at %d: %v; ready: %v; %v", offset, ok, in.Ready(), err)
	}
}

func TestStalePagesCannotHideASegmentFromTCP(t *testing.T) {
	a, b := newGuardedLanes(t)
	writeSegment(a, 10, "first")
	readSegment(t, b, "first")
	a.Out.AnnounceTCP(20)
	b.In.ArrivedOnTCP(20)
	restore := snapshot(a.Pair)
	writeSegment(a, 20, "second")
	a.Out.AnnounceTCP(21)
	restore()
	Check(t, b.In.Verify())
	b.In.ArrivedOnTCP(21)
	expectReplaced(t, &b.In)
}

func TestStalePagesCannotEndASegment(t *testing.T) {
	a, b := newGuardedLanes(t)
	writeSegment(a, 0, "first")
	restore := snapshot(a.Pair)
	readSegment(t, b, "first")
	writeSegment(a, 0, "second")
	readSegment(t, b, "second")
	restore()
	expectReplaced(t, &b.In)
}

func TestUncountedTCPBytesAreNoDamage(t *testing.T) {
	a, b := newGuardedLanes(t)
	writeSegment(a, 10, "first")
	a.Out.AnnounceUncounted()
	b.In.ArrivedOnTCP(1000)
	Check(t, b.In.Verify())
	a.Out.AnnounceTCP(1000)
	a.Out.Retire()
	b.In.ArrivedOnTCP(2000)
	Check(t, b.In.Verify())
}

// A guest that is reverted may find that its lane has gone to another connection.
func TestEarlierUserOfASpareGetsNothing(t *testing.T) {
	a, b := newGuardedLanes(t)
	earlier := *b.Pair
	a.Pair.Clear()
	b.Pair.Clear()
	laterA, laterB := Must(New(a.Pair)), Must(New(b.Pair))
	writeSegment(laterA, 0, "another connection's")
	expectReplaced(t, &b.In)

	writeSegment(laterB, 0, "answer")
	earlier.Clear()
	readSegment(t, laterA, "answer")
	readSegment(t, laterB, "another connection's")
}
