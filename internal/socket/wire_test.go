package socket

import (
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/internal/sys/tcpstate"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

// Each stream delivers only so many bytes, and mostly ends within a message.
func TestAWireDeliversEachMessageOnceAndInOrder(t *testing.T) {
	random := seed.Random(t)
	var from, to wire
	var sent, received lane.ID
	for range 300 {
		near, far := unixPair(), unixPair()
		Check(t, from.attach(near[0], to.received), to.attach(far[0], 0))
		Check(t, near[1].SetDeadline(time.Now().Add(time.Minute)))
		for range random.IntN(4) {
			sent++
			Check(t, from.send(sent, stepGrow, strings.Repeat("x", random.IntN(1000))))
			from.sendWake()
		}
		Check(t, Second(io.CopyN(far[1], near[1], random.Int64N(int64(len(from.log))+1))), far[1].CloseWrite())
		m, err := to.receive()
		for ; err == nil; m, err = to.receive() {
			if m == nil {
				continue
			}
			received++
			if m.Join != received {
				t.Fatalf("message %d has come in place of %d", m.Join, received)
			}
		}
		if errors.Is(err, frame.ErrProtocol) {
			t.Fatal(err)
		}
		from.cut()
		to.cut()
		Check(t, near[1].Close(), far[1].Close())
	}
	if received < sent*9/10 {
		t.Errorf("only %d messages of %d have arrived", received, sent)
	}
}

func TestAWiresLogIsBounded(t *testing.T) {
	ends := unixPair()
	var from, to wire
	Check(t, from.attach(ends[0], 0), to.attach(ends[1], 0))
	defer from.close()
	defer to.close()
	body := strings.Repeat("x", 1000)
	for range 2 * maxLog / len(body) {
		Check(t, from.send(1, stepGrow, body), Second(to.receive()))
		to.sendWake()
		Check(t, Second(from.receive()))
		if len(from.log) >= ackEvery {
			t.Fatalf("the log keeps %d bytes that have arrived", len(from.log))
		}
	}
	var err error
	for i := 0; i <= maxLog/len(body) && err == nil; i++ {
		err = from.send(1, stepGrow, body)
	}
	if !errors.Is(err, frame.ErrProtocol) || len(from.log) > maxLog {
		t.Errorf("a peer that reads nothing leads to %v, and a log of %d bytes", err, len(from.log))
	}
	for _, count := range []uint64{from.logged - 1, from.logged + maxLog + 1} {
		if err := from.trimLocked(count); !errors.Is(err, frame.ErrProtocol) {
			t.Errorf("a count of %d gives %v", count, err)
		}
	}
}

// The kernel reports a reset only once, and here a write is the first to ask.
func TestAWireReportsTheResetThatAWriteHasMet(t *testing.T) {
	l := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer l.Close()
	near := Must(net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)))
	far := Must(l.AcceptTCP())
	var w wire
	defer w.close()
	Check(t, w.attach(near, 0), far.SetLinger(0), far.Close())
	Eventually(t, "the reset has come", func() (broken bool) {
		control(near, func(fd int) { broken = tcpstate.Poll(fd).Broken })
		return broken
	})
	w.sendWake()
	if _, err := w.receive(); !errors.Is(err, syscall.ECONNRESET) {
		t.Error("the stream has ended with", err)
	}
}

func TestAWireReportsAPeerThatReadsNothing(t *testing.T) {
	ends := unixPair()
	defer ends[1].Close()
	var w wire
	defer w.close()
	Check(t, w.attach(ends[0], 0))
	wakes := make([]byte, maxUnsent)
	for out := w.out.Load(); out.failure() == nil; {
		out.write(wakes)
	}
	if _, err := w.receive(); !errors.Is(err, errUnread) {
		t.Error("the stream has ended with", err)
	}
}
