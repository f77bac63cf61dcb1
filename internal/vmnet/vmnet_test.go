package vmnet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
)

// The tests in this file hold for every medium.

func noise(n int) string {
	b := make([]byte, n)
	rand.Read(b)
	return string(b)
}

func TestCallCarriesBytesAndOffersNothing(t *testing.T) {
	s := newSite(t)
	l := s.another().listen()
	before := s.Space()
	dialled, accepted := s.call(l)
	if dialled.Peer() != s.domain() || accepted.Peer() != s.domain() {
		t.Errorf("the peers are %d and %d, want %d", dialled.Peer(), accepted.Peer(), s.domain())
	}
	for _, size := range []int{1, 1000, 1000, 5000} {
		text := noise(size)
		send(t, dialled, text)
		expect(t, accepted, text)
		send(t, accepted, text)
		expect(t, dialled, text)
	}
	if during := s.Space(); during != before {
		t.Errorf("a call takes the space from %+v to %+v", before, during)
	}

	send(t, accepted, "refused")
	check(t, accepted.Close())
	// The caller holds nothing, although it has neither read nor closed.
	eventually(t, "space", before, s.Space)
	send(t, dialled, "too late")
	expect(t, dialled, "refused")
	expectEnd(t, dialled, io.EOF, "")
	expectEnd(t, accepted, net.ErrClosed, "")
}

func TestWaitsCanBeEnded(t *testing.T) {
	s := newSite(t)
	l := s.listen()
	soon := func(end func()) { time.AfterFunc(20*time.Millisecond, end) }
	dialled, accepted := s.call(l)
	soon(func() { _ = dialled.SetDeadline(time.Now().Add(time.Millisecond)) })
	expectEnd(t, dialled, os.ErrDeadlineExceeded, "")
	soon(func() { accepted.Close() })
	expectEnd(t, accepted, net.ErrClosed, "")

	before := s.Space()
	dialled, _ = s.call(l)
	ctx, cancel := context.WithCancel(t.Context())
	soon(cancel)
	_, err := dialled.Connect(ctx)
	wantError(t, err, context.Canceled, "")
	if after := s.Space(); after.Free < before.Free {
		t.Errorf("a failed Connect takes the space from %+v to %+v", before, after)
	}

	queued := s.dial(l.Port())
	check(t, l.Close())
	expectEnd(t, queued, io.EOF, "")
	l = s.listen()
	soon(func() { l.Close() })
	_, err = l.Accept()
	wantError(t, err, net.ErrClosed, "")
}

func TestPortsAndRefusals(t *testing.T) {
	s := newSite(t)
	refused := func(domain grant.DomainID, port uint16) {
		t.Helper()
		_, err := Dial(t.Context(), s.Backend, domain, port)
		wantError(t, err, syscall.ECONNREFUSED, fmt.Sprint("domain ", domain))
	}
	taken := func(b site, port uint16) {
		t.Helper()
		_, err := Listen(b.Backend, port)
		wantError(t, err, syscall.EADDRINUSE, fmt.Sprint("port ", port))
	}
	free := func(port uint16) {
		t.Helper()
		l, err := Listen(s.Backend, port)
		check(t, err)
		s.call(l)
		check(t, l.Close())
	}
	l := s.listen()
	taken(s, l.Port())
	taken(s.another(), l.Port())
	for _, domain := range []grant.DomainID{0, 99, 1<<16 + s.domain(), grant.NoDomain} {
		refused(domain, l.Port())
	}
	refused(s.domain(), 1)
	check(t, l.Close())
	refused(s.domain(), l.Port())
	free(l.Port())

	other := s.start("echo 0")
	port := other.ready(t)
	taken(s, port)
	other.kill()
	refused(s.domain(), port)
	free(port)
}

func TestCallersWaitTheirTurn(t *testing.T) {
	s := newSite(t)
	l := s.listen()
	var open []*Call
	for range Backlog {
		_, accepted := s.call(l)
		open = append(open, accepted)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := Dial(ctx, s.Backend, s.domain(), l.Port())
	wantError(t, err, context.DeadlineExceeded, "busy")
	time.AfterFunc(20*time.Millisecond, func() { open[0].Close() })
	s.channels(l)
}

func TestChannel(t *testing.T) {
	s := newSite(t)
	l := s.another().listen()
	a, b := s.channels(l)
	check(t, l.Close())
	if n, err := a.Read(make([]byte, 1)); n != 0 || err != nil || a.Silence() != 0 {
		t.Fatalf("a new channel gives %d, %v and a silence of %v", n, err, a.Silence())
	}

	text := noise(100_000)
	sent := make(chan error)
	go func() {
		_, err := io.WriteString(newStream(a), text)
		sent <- err
	}()
	expect(t, newStream(b), text)
	check(t, <-sent)

	send(t, newStream(a), "unread")
	time.Sleep(20 * time.Millisecond)
	send(t, newStream(a), "!")
	if silence := a.Silence(); silence < 20*time.Millisecond {
		t.Errorf("the silence is %v after 20 ms", silence)
	}
	var calls atomic.Int64
	check(t, b.Watch(func() { calls.Add(1) }, false))
	eventually(t, "ready is repeated while there is data", true, func() bool { return calls.Load() > 3 })
	expect(t, newStream(b), "unread!")
	if silence := a.Silence(); silence != 0 {
		t.Errorf("the silence is %v with all read", silence)
	}
	settled := calls.Load() + 1 // one may be under way
	time.Sleep(50 * time.Millisecond)
	if calls.Load() > settled {
		t.Error("ready is called with nothing to read")
	}

	send(t, newStream(a), "goodbye")
	a.Close()
	expect(t, newStream(b), "goodbye")
	expectEnd(t, newStream(b), io.EOF, "")
	expectEnd(t, a, net.ErrClosed, "")
}

func TestCloseUnderTheLockThatReadyTakes(t *testing.T) {
	s := newSite(t)
	a, _ := s.channels(s.listen())
	var mu sync.Mutex
	entered, left := make(chan struct{}), make(chan error)
	mu.Lock()
	check(t, a.Watch(func() {
		close(entered)
		mu.Lock()
		defer mu.Unlock()
		_, err := a.Read(make([]byte, 1))
		left <- err
	}, true))
	<-entered
	a.Close()
	mu.Unlock()
	wantError(t, <-left, net.ErrClosed, "")
}

func TestKilledPeerIsNoCleanEnd(t *testing.T) {
	s := newSite(t)
	l := s.listen()
	other := s.start("connect %d %d", s.domain(), l.Port())
	ends, errs := connectBoth(t, s.keep(l.Accept()))
	check(t, errs[0])
	other.ready(t)
	c := newStream(ends[0])
	time.AfterFunc(50*time.Millisecond, func() { _ = other.Process.Kill() })
	expect(t, c, "last words")
	expectEnd(t, c, nil, "has died")
}

func TestNonsenseInsteadOfAnOffer(t *testing.T) {
	s := newSite(t)
	l := s.listen()
	before := s.Space()
	for text, phrase := range map[string]string{
		"GET / HTTP/1.1\r\n":                  "begins no offer",
		"k\xff\xff":                           "begins no offer",
		"k\x00\x01xk\x00\x00":                 "too short",
		"f\x00\x02no":                         `says "no"`,
		"k\x00\x28" + noise(40) + "k\x00\x00": "ticket",
	} {
		dialled, accepted := s.call(l)
		send(t, dialled, text)
		_, errs := connectBoth(t, accepted)
		wantError(t, errs[0], nil, phrase)
	}
	eventually(t, "space", before, s.Space)

	dialled, accepted := s.call(l)
	send(t, dialled, strings.Repeat("x", 2*maxUnread))
	_, err := io.ReadAll(accepted)
	wantError(t, err, nil, "may leave unread")
}

func TestWrongRandomValue(t *testing.T) {
	s := newSite(t)
	dialled, accepted := s.call(s.listen())
	page, ticket, err := s.Offer(s.Identity(), grant.PageSize)
	check(t, err)
	defer page.Close()
	offer := noise(proofSize) + string(ticket)
	send(t, dialled, "k\x00"+string(byte(len(offer)))+offer+"k\x00\x00")
	_, errs := connectBoth(t, accepted)
	wantError(t, errs[0], nil, "random value")
}

func TestCorruptPositions(t *testing.T) {
	s := newSite(t)
	l := s.listen()
	for _, position := range []uint64{1, 4096, 1 << 63, 1<<64 - 1} {
		a, b := s.channels(l)
		send(t, newStream(a), "ab")
		expect(t, newStream(b), "ab")
		a.own.written.Store(position)
		expectEnd(t, newStream(b), nil, "corrupt")
		b.own.read.Store(position ^ 8)
		_, err := a.Write([][]byte{{1}})
		wantError(t, err, nil, "corrupt")
	}
}

type holdings struct {
	space                   grant.Space
	goroutines, descriptors int
}

func (s site) holdings() holdings {
	fds, err := os.ReadDir("/proc/self/fd")
	check(s.t, err)
	return holdings{s.Space(), runtime.NumGoroutine(), len(fds)}
}

// converse has one exchange with an echo, and leaves its Channel open.
func converse(ctx context.Context, b grant.Backend, domain grant.DomainID, port uint16) (*Channel, error) {
	call, err := Dial(ctx, b, domain, port)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	got := make([]byte, 4)
	if _, err := io.ReadFull(call, got); err != nil {
		return nil, err
	} else if want := fmt.Sprintf("%04d", b.Identity().Domain); string(got) != want || call.Peer() != domain {
		return nil, fmt.Errorf("domains %s and %d take each other for %d and %s", want, domain, call.Peer(), got)
	}
	c, err := call.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s, text := newStream(c), noise(len(got))
	if _, err = io.WriteString(s, text); err == nil {
		_, err = io.ReadFull(s, got)
	}
	if err != nil || string(got) != text {
		c.Close()
		return nil, errors.Join(fmt.Errorf("sent %q and got %q", text, got), err)
	}
	return c, nil
}

// churn makes and ends channels to an echo, from more callers than it has slots.
func (s site) churn(domain grant.DomainID, port uint16) {
	rounds := 25
	if testing.Short() {
		rounds = 1
	}
	var wg sync.WaitGroup
	for range Backlog + 8 {
		wg.Go(func() {
			for range rounds {
				c, err := converse(s.t.Context(), s.Backend, domain, port)
				if err != nil {
					s.t.Error(err)
					return
				}
				c.Close()
			}
		})
	}
	wg.Wait()
}

func TestChurnLeavesNothing(t *testing.T) {
	s := newSite(t)
	// What lasts as long as the back end is paid for first.
	check(t, s.listen().Close())
	time.Sleep(100 * time.Millisecond)
	before := s.holdings()
	l := s.listen()
	go func() { _ = echo(l) }() // ends with the listener
	s.churn(s.domain(), l.Port())
	check(t, l.Close())
	eventually(t, "after the churn", before, s.holdings)
}

// TestAnotherGuest needs an echo there.
func TestAnotherGuest(t *testing.T) {
	var domain grant.DomainID
	var port uint16
	if _, err := fmt.Sscanf(os.Getenv("VMNET_TEST_ECHO"), "ready %d %d", &domain, &port); err != nil {
		t.Skip("VMNET_TEST_ECHO does not hold the line of an echo")
	}
	s := newSite(t)
	s.churn(domain, port)
	_, err := Dial(t.Context(), s.Backend, domain, port+1)
	wantError(t, err, syscall.ECONNREFUSED, "")
	c, err := converse(t.Context(), s.Backend, domain, port)
	check(t, err)
	defer c.Close()
	fmt.Println("kill the echo")
	expectEnd(t, newStream(c), nil, "has died")
	_, err = Dial(t.Context(), s.Backend, domain, port)
	wantError(t, err, syscall.ECONNREFUSED, "")
}
