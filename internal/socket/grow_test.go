package socket

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/xensock/xensock/internal/socket/lane"
	. "github.com/xensock/xensock/internal/testkit"
)

// A verdictLoser is a stream on which no verdict gets through.
type verdictLoser struct{ stream }

func (v verdictLoser) tryWrite(p []byte) (int, error) {
	if bytes.Contains(p, []byte(stepVerdict)) {
		return len(p), nil
	}
	return v.stream.tryWrite(p)
}

// The acceptor moves to a larger lane, and the link ends before its verdict has reached the
// dialer. So the acceptor gives no cause for leaving the lane that is the dialer's newest. A
// dialer that only reads has even given that lane up, with no cause of its own.
func TestAConnectionJoinsAgainAfterItHasGrownAtOneEndOnly(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	n := newNetwork(t, false)
	for _, onlyReads := range []bool{false, true} {
		conns, links := n.joined()
		dialled, accepted := conns[0], conns[1]
		old := dialled.lane()
		if onlyReads {
			Check(t, dialled.CloseWrite())
		}
		out := links[1].wire.out.Load()
		links[1].wire.out.Store(&sender{conn: verdictLoser{out.conn}})
		dialled.dialer.grow(old)
		Eventually(t, "the acceptor has moved", func() bool {
			return accepted.lane().id != old.id && (!onlyReads || links[0].lane(old.id) == nil)
		})
		links[0].end(lane.Unlinked, errors.New("the test has ended it"))
		Eventually(t, "both ends say that they use TCP", func() bool { return dialled.Status().Backend == 0 && accepted.Status().Backend == 0 })

		before := dialled.Status()
		Eventually(t, "bytes go through a lane again", func() bool {
			Check(t, Second(accepted.Write(make([]byte, 100))), Second(io.ReadFull(dialled, make([]byte, 100))))
			return dialled.Status().Shared.Received > before.Shared.Received
		})
	}
}
