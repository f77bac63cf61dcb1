package vmnet

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
)

// Offsets in a region of 1 MiB.
const mailboxes, processSlots, firstPage = 0x400, 0xd000, 0x1e000

func TestOnlyRegionsAndXenWillDo(t *testing.T) {
	b, err := grant.OpenLocal()
	check(t, err)
	defer b.Close()
	_, err = Listen(b, 1)
	wantError(t, err, nil, "local back end")
}

// Guests are upgraded one at a time, so none of these may move.
func TestBytesInTheRegion(t *testing.T) {
	s := newRegion(t, 1<<20)
	l, err := Listen(s.Backend, 0x1234)
	check(t, err)
	defer l.Close()
	dialled, accepted := s.call(l)
	send(t, dialled, "hello")
	expect(t, accepted, "hello")
	region, err := os.ReadFile(s.medium)
	check(t, err)
	const listeners, callers = firstPage + 0x1000, firstPage + 0x1800
	for offset, want := range map[int]string{
		mailboxes:      "\x00\x00\x00\x80\x01\x00\x00\x00",
		firstPage:      "port\x01\x00\x34\x12" + "\x01\x00\x00\x80\x02\x00\x00\x00",
		listeners + 24: "\x05",
		listeners + 40: "\x02",
		callers + 16:   "\x05",
		callers + 48:   string(region[processSlots+16:][:8]) + "\x01\x00\x00\x00\x00\x00\x00\x00hello",
	} {
		if got := string(region[offset:][:len(want)]); got != want {
			t.Errorf("at %#x: %q, want %q", offset, got, want)
		}
	}
}

func TestKilledCallerShowsInItsCall(t *testing.T) {
	s := newRegion(t, 1<<20)
	l := s.listen()
	other := s.start("dial %d %d", s.domain(), l.Port())
	call := s.keep(l.Accept())
	other.ready(t)
	other.kill()
	expectEnd(t, call, syscall.ECONNRESET, "has died")
}

func TestCallersThatSendNoRequestLoseTheirSlots(t *testing.T) {
	t.Parallel()
	s := newRegion(t, 1<<20)
	l := s.listen()
	var stalled []grant.Pages
	for range Backlog {
		page, _, err := s.directory().Take(s.domain(), l.Port())
		check(t, err)
		stalled = append(stalled, page)
	}
	a, b := s.channels(l)
	// What they write when they wake up goes to pages that are still theirs.
	for _, page := range stalled {
		// Each slot has a timeout of its own, and until then garbage would pass for a request.
		listener, _ := halves(page.Bytes())
		eventually(t, "the listener has hung up", true, func() bool { return listener.closed.Load() != 0 })
		rand.Read(page.Bytes())
		check(t, page.Close())
	}
	send(t, newStream(a), "unharmed")
	expect(t, newStream(b), "unharmed")
	s.channels(l)
}

func TestGarbageInTheSlots(t *testing.T) {
	s := newRegion(t, 1<<20)
	l := s.listen()
	directory := s.directory()
	for range Backlog {
		page, listener, err := directory.Take(s.domain(), l.Port())
		check(t, err)
		rand.Read(page.Bytes())
		directory.Doorbell(listener).Store(allBits)
		call := s.keep(l.Accept())
		expectEnd(t, call, nil, "corrupt")
		check(t, errors.Join(call.Close(), page.Close()))
	}
	s.channels(l)
}

func TestGarbageInReservedWords(t *testing.T) {
	s := newRegion(t, 1<<20)
	f, err := os.OpenFile(s.medium, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	scribble := func(offset int64, size int) {
		_, err := f.WriteAt([]byte(noise(size)), offset)
		check(t, err)
	}
	scribble(mailboxes, grant.PageSize-mailboxes)
	_, err = f.WriteAt([]byte("\xff\xff\xff\xff\xff\xff\xff\xff"), processSlots+16+8)
	check(t, err)
	_, err = Dial(t.Context(), s.Backend, s.domain(), 1)
	wantError(t, err, syscall.ECONNREFUSED, "nothing listens")
	l := s.listen()
	s.channels(l)

	// The mailbox itself, but for its port.
	scribble(firstPage+8, grant.PageSize-8)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if call, err := Dial(ctx, s.Backend, s.domain(), l.Port()); err == nil {
		call.Close() // a slot was stocked again since
	} else {
		wantError(t, err, context.DeadlineExceeded, "")
	}
}

func TestFullRegion(t *testing.T) {
	t.Parallel()
	s := newRegion(t, 1<<20)
	l := s.listen()
	hog, _, err := s.Offer(s.Identity(), int(s.Space().Free)-grant.PageSize)
	check(t, err)
	dialled, accepted := s.call(l)
	_, errs := connectBoth(t, dialled, accepted)
	for _, err := range errs {
		wantError(t, err, grant.ErrNoSpace, "larger region")
	}
	_, err = Listen(s.Backend, 7)
	wantError(t, err, grant.ErrNoSpace, "")
	check(t, hog.Close())
	s.channels(l)
	l, err = Listen(s.Backend, 7)
	check(t, err)
	check(t, l.Close())
}

func TestListenersRunOut(t *testing.T) {
	s := newRegion(t, 32<<20)
	for range 384 {
		s.listen()
	}
	before := s.Space()
	_, err := Listen(s.Backend, 0)
	wantError(t, err, grant.ErrNoSpace, "384 listeners")
	if after := s.Space(); after != before {
		t.Errorf("a failed Listen takes the space from %+v to %+v", before, after)
	}
}

func TestDialsRacingClose(t *testing.T) {
	s := newRegion(t, 4<<20)
	before := s.Space()
	for range 100 {
		l := s.listen()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				call, err := Dial(t.Context(), s.Backend, s.domain(), l.Port())
				if err == nil {
					defer call.Close()
					_ = call.SetDeadline(time.Now().Add(patience)) // it is not closed
					_, err = call.Read(make([]byte, 1))
				}
				if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNREFUSED) {
					t.Error(err)
				}
			})
		}
		wg.Go(func() { l.Close() })
		wg.Wait()
	}
	eventually(t, "space", before, s.Space)
}

// rally has ready at each end answer the other, as a link's wake-ups do.
func rally(t testing.TB, a, b *Channel) (roundTrip func()) {
	frame, back := [][]byte{make([]byte, 8)}, make(chan struct{})
	bufA, bufB := make([]byte, 8), make([]byte, 8)
	// An error stops the rally, which shows.
	err := errors.Join(
		a.Watch(func() {
			if n, _ := a.Read(bufA); n > 0 {
				back <- struct{}{}
			}
		}, false),
		b.Watch(func() {
			if n, _ := b.Read(bufB); n > 0 {
				_, _ = b.Write(frame)
			}
		}, false))
	if err != nil {
		t.Fatal(err)
	}
	return func() {
		_, _ = a.Write(frame)
		<-back
	}
}

func TestWakeUpsAllocateNothing(t *testing.T) {
	s := newSite(t)
	a, b := s.channels(s.another().listen())
	roundTrip := rally(t, a, b)
	start := time.Now()
	if n := testing.AllocsPerRun(200, roundTrip); n > 0 {
		t.Errorf("a round trip makes %v allocations", n)
	}
	t.Logf("%v a round trip", time.Since(start)/201)
}

func TestIdleChannelsHoldNoThreads(t *testing.T) {
	s := newSite(t)
	pairs := 500
	if testing.Short() {
		pairs = 40
	}
	l := s.listen()
	for range pairs {
		a, b := s.channels(l)
		rally(t, a, b)()
	}
	if threads, err := os.ReadDir("/proc/self/task"); err != nil || len(threads) >= pairs {
		t.Errorf("%d channels have %d threads (%v)", 2*pairs, len(threads), err)
	}
	if testing.Verbose() {
		used := func() time.Duration {
			var clock unix.Timespec
			check(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock))
			return time.Duration(clock.Nano())
		}
		time.Sleep(time.Second)
		before := used()
		time.Sleep(2 * time.Second)
		t.Logf("%d idle channels use %v a second", 2*pairs, (used()-before)/2)
	}
}
