package outbox

import (
	"errors"
	"testing"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/rings"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/ringbuf"
)

func TestAnOutboxThatIsNeverEmptyCountsAndStoresOnlyWhatIsLeft(t *testing.T) {
	const size, backlog, total = 1000, 20, 2000
	a, b := Pair(t, Local, RingSize(rings.MinSize))
	o := Outbox{Link: a.Link}
	for kept, received := 0, 0; received < total; {
		for messages, _ := o.Len(); messages < backlog && kept < total; messages++ {
			o.Keep(&link.Outgoing{Tag: ringbuf.Tag(kept), Body: Content(kept, size)})
			kept++
		}
		if err := o.Flush(); !errors.Is(err, link.ErrNotReady) {
			Check(t, err)
		}
		if messages, bytes := o.Len(); bytes != messages*size || cap(o.storage) > 2*backlog*size {
			t.Fatalf("%d messages count as %d bytes, in storage of %d", messages, bytes, cap(o.storage))
		}
		m, err := b.TryRecv()
		if errors.Is(err, link.ErrNotReady) {
			continue
		} else if err != nil || string(m.Payload) != string(Content(received, size)) {
			t.Fatalf("message %d: %v", received, err)
		}
		b.Release()
		received++
	}
	ExpectPath(t, link.Shared, a, b)
}
