package modex

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func listen(t *testing.T, addr string) net.Listener {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func dial(t *testing.T, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// long is less than handshakeTimeout, so that waiting for a stranger fails a test.
const long = 8 * time.Second

func part(rank, size int) Meeting {
	return Meeting{Job: "job", Key: "the key", Rank: rank, Size: size, Card: fmt.Append(nil, "card ", rank)}
}

// start takes part in the background. The result waits for that, and wants all
// the texts in an error, or with no texts, all cards.
func start(t *testing.T, ctx context.Context, m Meeting, listener net.Listener, addrs ...string) func(texts ...string) {
	var cards [][]byte
	done := make(chan error, 1)
	go func() {
		var err error
		if listener != nil {
			cards, err = m.Serve(ctx, listener)
		} else {
			cards, err = m.Attend(ctx, new(net.Dialer), addrs...)
		}
		done <- err
	}()
	return func(texts ...string) {
		t.Helper()
		err := <-done
		for _, text := range texts {
			if err == nil || !strings.Contains(err.Error(), text) {
				t.Fatalf("rank %d: got %v, want %q", m.Rank, err, text)
			}
		}
		for rank := 0; len(texts) == 0 && rank < m.Size; rank++ {
			if err != nil || !bytes.Equal(cards[rank], part(rank, 0).Card) {
				t.Fatalf("rank %d: got %q, %v", m.Rank, cards, err)
			}
		}
	}
}

func TestMeetingBeforeRankZeroIsUp(t *testing.T) {
	const size = 20
	early, silent, ctx := listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0"), within(t, long)
	addr := early.Addr().String()
	early.Close()
	var results []func(...string)
	for rank := 1; rank < size; rank++ {
		results = append(results, start(t, ctx, part(rank, size), nil, silent.Addr().String(), addr, addr))
	}
	time.Sleep(150 * time.Millisecond)
	for _, result := range append(results, start(t, ctx, part(0, size), listen(t, addr))) {
		result()
	}
}

func TestMeetingOutlastsWrongCallers(t *testing.T) {
	listener, ctx := listen(t, "127.0.0.1:0"), within(t, long)
	addr := listener.Addr().String()
	zero := start(t, ctx, part(0, 3), listener)
	for range 2 * maxHandshakes {
		dial(t, addr)
	}
	_, _ = io.WriteString(dial(t, addr), "GET / HTTP/1.0\r\n\r\n")
	_, _ = io.WriteString(dial(t, addr), meetingMagic+strings.Repeat("\xff", 100))

	wrong := part(1, 3)
	wrong.Key = "a guess"
	start(t, ctx, wrong, nil, addr)("different keys")
	wrong.Job = "another"
	start(t, within(t, 300*time.Millisecond), wrong, nil, addr)("rank 0 is missing", "another job")
	start(t, ctx, part(1, 2), nil, addr)("counts 2 ranks", "counts 3")
	start(t, ctx, part(0, 3), nil, addr)("a rank 0 already")

	// A rank that gives up leaves its place to another.
	start(t, within(t, 300*time.Millisecond), part(1, 3), nil, addr)("rank 2 is missing")
	time.Sleep(100 * time.Millisecond)
	one := start(t, ctx, part(1, 3), nil, addr)
	time.Sleep(300 * time.Millisecond)
	start(t, ctx, part(1, 3), nil, addr)("a rank 1 already")
	start(t, ctx, part(2, 3), nil, addr)()
	zero()
	one()
}

// A slowListener's connections dawdle over long writes, and count them.
type slowListener struct {
	net.Listener
	writing, excess atomic.Int32
}

type slowConn struct {
	net.Conn
	of *slowListener
}

func (l *slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return slowConn{conn, l}, err
}

func (c slowConn) Write(p []byte) (int, error) {
	if len(p) > 500 {
		defer c.of.writing.Add(-1)
		if c.of.writing.Add(1) > maxAnswers {
			c.of.excess.Add(1)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return c.Conn.Write(p)
}

func TestRankZeroHoldsFewCopiesOfTheCards(t *testing.T) {
	const size = 3 * maxAnswers
	listener, ctx := &slowListener{Listener: listen(t, "127.0.0.1:0")}, within(t, long)
	results := []func(...string){start(t, ctx, part(0, size), listener)}
	for rank := 1; rank < size; rank++ {
		results = append(results, start(t, ctx, part(rank, size), nil, listener.Addr().String()))
	}
	for _, result := range results {
		result()
	}
	if n := listener.excess.Load(); n > 0 {
		t.Errorf("%d answers were beyond the limit", n)
	}
}

func TestAllHearWhoIsMissing(t *testing.T) {
	listener := listen(t, "127.0.0.1:0")
	zero := start(t, within(t, 500*time.Millisecond), part(0, 4), listener)
	start(t, t.Context(), part(1, 2), nil, listener.Addr().String())("same size")
	start(t, t.Context(), part(2, 4), nil, listener.Addr().String())("ranks 1, 3 are missing")
	zero("ranks 1, 3 are missing", "same size")
}

func TestEavesdropperLearnsNothing(t *testing.T) {
	listener, tap, ctx := listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0"), within(t, long)
	zero, one := start(t, ctx, part(0, 2), listener), start(t, ctx, part(1, 2), nil, tap.Addr().String())
	caller, err := tap.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	server := dial(t, listener.Addr().String())
	var up bytes.Buffer
	go func() { _, _ = io.Copy(caller, server); caller.Close() }()
	_, _ = io.Copy(server, io.TeeReader(caller, &up))
	zero()
	one()
	for _, secret := range []string{"the key", "card", "Y2FyZC"} {
		if strings.Contains(up.String(), secret) {
			t.Errorf("%q is on the wire", secret)
		}
	}

	// Nor can it play the call again.
	listener = listen(t, "127.0.0.1:0")
	_, _ = up.WriteTo(dial(t, listener.Addr().String()))
	if _, err := part(0, 2).Serve(within(t, 300*time.Millisecond), listener); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "different keys") {
		t.Errorf("got %v", err)
	}
}

func TestAttendingNowhereSaysSo(t *testing.T) {
	if _, err := part(1, 2).Attend(t.Context(), new(net.Dialer)); err == nil || !strings.Contains(err.Error(), "no address") {
		t.Error(err)
	}
}

func TestAMeetingNeedsAKey(t *testing.T) {
	listener, ctx := listen(t, "127.0.0.1:0"), within(t, long)
	zero, one := part(0, 2), part(1, 2)
	zero.Key, one.Key = "", ""
	start(t, ctx, one, nil, listener.Addr().String())("no key")
	start(t, ctx, zero, listener)("no key")
}

func TestKeyGrace(t *testing.T) {
	wrong := part(1, 2)
	wrong.Key = "another"
	meet := func(t *testing.T, grace time.Duration) (addr string, result func(...string)) {
		listener, zero := listen(t, "127.0.0.1:0"), part(0, 2)
		zero.KeyGrace = grace
		addr = listener.Addr().String()
		result = start(t, within(t, long), zero, listener)
		start(t, within(t, long), wrong, nil, addr)("different keys")
		return addr, result
	}
	t.Run("a rank may come within it", func(t *testing.T) {
		addr, zero := meet(t, time.Hour)
		start(t, within(t, long), part(1, 2), nil, addr)()
		zero()
	})
	t.Run("rank 0 gives up after it", func(t *testing.T) {
		_, zero := meet(t, time.Millisecond)
		zero("rank 1 is missing, and a call was refused", "different keys")
	})
}

// A scarceListener has so many descriptors for its connections.
type scarceListener struct {
	net.Listener
	free     atomic.Int32
	failures chan struct{}
}

type scarceConn struct {
	net.Conn
	release func()
}

func scarce(t *testing.T, descriptors int32) *scarceListener {
	l := &scarceListener{Listener: listen(t, "127.0.0.1:0"), failures: make(chan struct{}, 1000)}
	l.free.Store(descriptors)
	return l
}

func (l *scarceListener) Accept() (net.Conn, error) {
	if l.free.Load() == 0 {
		l.failures <- struct{}{}
		return nil, syscall.EMFILE
	}
	conn, err := l.Listener.Accept()
	l.free.Add(-1)
	return scarceConn{conn, sync.OnceFunc(func() { l.free.Add(1) })}, err
}

func (c scarceConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func TestRankZeroOutOfDescriptors(t *testing.T) {
	t.Run("ranks hold them all", func(t *testing.T) {
		listener, ctx := scarce(t, 1), within(t, long)
		zero := start(t, ctx, part(0, 3), listener)
		start(t, ctx, part(1, 3), nil, listener.Addr().String())("given up", "too many open files", "ulimit -n")
		zero("rank 2 is missing: too many open files")
		if ctx.Err() != nil {
			t.Error("it waited for its deadline")
		}
	})
	t.Run("a stranger frees one", func(t *testing.T) {
		listener, ctx := scarce(t, 1), within(t, long)
		stranger := dial(t, listener.Addr().String())
		zero := start(t, ctx, part(0, 2), listener)
		for range 3 {
			select {
			case <-listener.failures:
			case <-ctx.Done():
			}
		}
		stranger.Close()
		start(t, ctx, part(1, 2), nil, listener.Addr().String())()
		zero()
	})
}

func TestACallerOutOfDescriptorsDoesNotWait(t *testing.T) {
	for _, cause := range []error{syscall.EMFILE, syscall.ENFILE} {
		dialer := &net.Dialer{Control: func(string, string, syscall.RawConn) error { return cause }}
		if _, err := part(1, 2).Attend(within(t, long), dialer, listen(t, "127.0.0.1:0").Addr().String()); !errors.Is(err, cause) {
			t.Errorf("got %v, want %v", err, cause)
		}
	}
}
