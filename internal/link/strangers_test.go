package link

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestSilentStrangersNeitherPileUpNorKeepAPeerOut(t *testing.T) {
	t.Parallel()
	a, b := newEnd(t, 0, local), newEnd(t, 1, local)
	start, calls := time.Now(), make([]net.Conn, maxStrangers+10)
	for i := range calls {
		calls[i] = Must(net.Dial("tcp", b.cfg.Self.Addrs[0].String()))
		defer calls[i].Close()
	}
	// Without a limit, they would be hung up on only at strangerTimeout.
	for _, call := range calls[:10] {
		Check(t, call.SetDeadline(start.Add(strangerTimeout-time.Second)), Second(io.ReadAll(call)))
	}
	last := calls[len(calls)-1]
	Check(t, last.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := io.ReadAll(last); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the newest caller has not had its turn: %v", err)
	}
	Check(t, talk(bounded(t), a.to(b), b.to(a), 1))
}
