// Package shmtest checks that a back end keeps the contract of package shm, and has the
// helpers that the tests of the back ends share.
package shmtest

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// Contract checks what every back end promises. The function open returns
// two fresh ends that reach each other and have a few MiB to offer.
func Contract(t *testing.T, open func(*testing.T) (a, b shm.Backend)) {
	const size = 3 * shm.PageSize
	run := func(name string, test func(t *testing.T, a, b shm.Backend)) {
		t.Run(name, func(t *testing.T) {
			a, b := open(t)
			test(t, a, b)
		})
	}

	run("the reader sees writes as they happen", func(t *testing.T, a, b shm.Backend) {
		for _, size := range []int{shm.PageSize, 2 * shm.PageSize, 1<<20 + shm.PageSize} {
			mine, theirs := SharePages(t, a, b, size)
			if len(mine.Bytes()) != size || cap(mine.Bytes()) != size || len(theirs.Bytes()) != size {
				t.Fatalf("asked for %d bytes, got %d and %d", size, cap(mine.Bytes()), len(theirs.Bytes()))
			}
			Fill(mine, 7)
			WantFilled(t, theirs, 7)
		}
	})

	run("used pages come back zeroed", func(t *testing.T, a, b shm.Backend) {
		for range 3 {
			p, _ := Offer(t, a, b, size)
			WantFilled(t, p, 0)
			Fill(p, 0xff)
			testkit.Check(t, p.Close())
		}
	})

	run("pages outlive the offerer's back end", func(t *testing.T, a, b shm.Backend) {
		mine, theirs := SharePages(t, a, b, size)
		Fill(mine, 1)
		testkit.Check(t, a.Close())
		next, _ := Offer(t, b, a, size)
		Fill(next, 2)
		WantFilled(t, theirs, 1)
	})

	run("pages outlive the reader's back end", func(t *testing.T, a, b shm.Backend) {
		mine, _ := SharePages(t, a, b, size)
		Fill(mine, 1)
		testkit.Check(t, b.Close())
		Offer(t, a, b, size)
		WantFilled(t, mine, 1)
	})

	run("a ticket works once", func(t *testing.T, a, b shm.Backend) {
		_, ticket := Offer(t, a, b, size)
		p, err := b.Map(a.Identity(), ticket, size)
		testkit.Check(t, err)
		WantNoMap(t, b, a.Identity(), ticket, size)
		testkit.Check(t, p.Close())
		WantNoMap(t, b, a.Identity(), ticket, size)
	})

	run("a ticket ends with its offer", func(t *testing.T, a, b shm.Backend) {
		p, ticket := Offer(t, a, b, size)
		testkit.Check(t, p.Close())
		WantNoMap(t, b, a.Identity(), ticket, size)
		_, next := Offer(t, a, b, size)
		WantNoMap(t, b, a.Identity(), ticket, size)
		testkit.Check(t, a.Close())
		WantNoMap(t, b, a.Identity(), next, size)
	})

	run("wrong requests fail and spoil nothing", func(t *testing.T, a, b shm.Backend) {
		Offer(t, a, b, size)
		_, ticket := Offer(t, a, b, size)
		Offer(t, a, b, size)
		for i := range ticket {
			WantNoMap(t, b, a.Identity(), ticket[:i], size)
			for _, bit := range []byte{1, 0x80} {
				forged := slices.Clone(ticket)
				forged[i] ^= bit
				WantNoMap(t, b, a.Identity(), forged, size)
			}
		}
		for _, wrong := range []int{-shm.PageSize, 0, size - 1, size - shm.PageSize, size + shm.PageSize, 2 * size, math.MaxInt &^ (shm.PageSize - 1)} {
			WantNoMap(t, b, a.Identity(), ticket, wrong)
		}
		for _, wrong := range []int{-shm.PageSize, 0, 1, shm.PageSize + 1} {
			if _, _, err := a.Offer(b.Identity(), wrong); err == nil {
				t.Errorf("offered %d bytes", wrong)
			}
		}
		elsewhere, otherKind := a.Identity(), a.Identity()
		elsewhere.Scope[0]++
		otherKind.Kind++
		for _, stranger := range []shm.Identity{elsewhere, otherKind} {
			WantNoMap(t, b, stranger, ticket, size)
			if _, _, err := a.Offer(stranger, size); err == nil {
				t.Errorf("made an offer to %v", stranger)
			}
		}
		_, err := b.Map(a.Identity(), ticket, size)
		testkit.Check(t, err)
	})

	run("space goes and comes back", func(t *testing.T, a, b shm.Backend) {
		before := a.Space()
		mine, theirs := SharePages(t, a, b, size)
		if got, want := a.Space(), (shm.Space{Free: before.Free - size, Total: before.Total}); got != want {
			t.Errorf("with an offer open: %+v, want %+v", got, want)
		}
		for _, huge := range []int{int(before.Total) + shm.PageSize, math.MaxInt} {
			_, _, err := a.Offer(b.Identity(), huge&^(shm.PageSize-1))
			WantError(t, err, shm.ErrNoSpace)
		}
		testkit.Check(t, mine.Close())
		testkit.Check(t, theirs.Close())
		if got := a.Space(); got != before {
			t.Errorf("afterwards: %+v, want %+v", got, before)
		}
	})

	run("closing twice is harmless", func(t *testing.T, a, b shm.Backend) {
		first, _ := Offer(t, a, b, size)
		testkit.Check(t, first.Close())
		second, _ := SharePages(t, a, b, size)
		Fill(second, 5)
		testkit.Check(t, first.Close())
		WantFilled(t, second, 5)
		_, ticket := Offer(t, b, a, size)
		testkit.Check(t, a.Close())
		testkit.Check(t, a.Close())
		testkit.Check(t, second.Close())
		_, _, err := a.Offer(b.Identity(), size)
		WantError(t, err, fs.ErrClosed)
		_, err = a.Map(b.Identity(), ticket, size)
		WantError(t, err, fs.ErrClosed)
		if free := a.Space().Free; free != 0 {
			t.Errorf("a closed back end has %d bytes free", free)
		}
	})

	run("goroutines do not get each other's pages", func(t *testing.T, a, b shm.Backend) {
		var wg sync.WaitGroup
		for i := range 8 {
			from, to := a, b
			if i%2 == 0 {
				from, to = b, a
			}
			wg.Go(func() {
				for range 50 {
					mine, ticket, err := from.Offer(to.Identity(), size)
					if err != nil {
						t.Error(err)
						return
					}
					Fill(mine, byte(i+1))
					theirs, err := to.Map(from.Identity(), ticket, size)
					if err == nil {
						err = mine.Close()
						WantFilled(t, theirs, byte(i+1))
						err = errors.Join(err, theirs.Close())
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
	})
}

// WantError checks that err is one line, wraps target if there is one, and has
// all the phrases.
func WantError(t testing.TB, err, target error, phrases ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v %q", err, target, phrases)
	}
	text := []byte(err.Error())
	if bytes.ContainsRune(text, '\n') {
		t.Errorf("%q is more than one line", text)
	}
	for _, phrase := range phrases {
		if !bytes.Contains(text, []byte(phrase)) {
			t.Errorf("%q lacks %q", text, phrase)
		}
	}
}

func Opened(t testing.TB) func(shm.Backend, error) shm.Backend {
	return func(b shm.Backend, err error) shm.Backend {
		t.Helper()
		testkit.Check(t, err)
		t.Cleanup(func() { b.Close() })
		return b
	}
}

func Offer(t testing.TB, from, to shm.Backend, size int) (shm.Pages, shm.Ticket) {
	t.Helper()
	p, ticket, err := from.Offer(to.Identity(), size)
	testkit.Check(t, err)
	return p, ticket
}

func SharePages(t testing.TB, from, to shm.Backend, size int) (mine, theirs shm.Pages) {
	t.Helper()
	mine, ticket := Offer(t, from, to, size)
	theirs, err := to.Map(from.Identity(), ticket, size)
	testkit.Check(t, err)
	return mine, theirs
}

func WantNoMap(t testing.TB, b shm.Backend, peer shm.Identity, ticket shm.Ticket, size int) {
	t.Helper()
	if _, err := b.Map(peer, ticket, size); err == nil || errors.Is(err, shm.ErrDamaged) {
		t.Errorf("Map of %d bytes with ticket %x: %v, want a refusal", size, ticket, err)
	}
}

func Fill(p shm.Pages, b byte) { copy(p.Bytes(), bytes.Repeat([]byte{b}, len(p.Bytes()))) }

func WantFilled(t testing.TB, p shm.Pages, b byte) {
	t.Helper()
	if n := bytes.Count(p.Bytes(), []byte{b}); n != len(p.Bytes()) {
		t.Errorf("only %d of %d bytes are %#x", n, len(p.Bytes()), b)
	}
}

// FuzzTicket has a map a ticket that is changed by the input, beyond the bytes to
// keep, for a number of pages that is too. Only the very ticket may work, and once.
func FuzzTicket(f *testing.F, a, b shm.Backend, ticketSize, keep int) {
	fuzzkit.Fuzz(f, func(t *testing.T, change []byte) {
		pages, ticket := Offer(t, a, b, 2*shm.PageSize)
		defer pages.Close()
		forged, size := slices.Clone(ticket[:keep]), 2*shm.PageSize
		for i, bits := range change {
			if i == 0 {
				size = int(bits^2) * shm.PageSize
			} else {
				forged = append(forged, bits^ticket[len(forged)%len(ticket)])
			}
		}
		genuine := bytes.Equal(forged, ticket) && size == 2*shm.PageSize
		for _, try := range []struct {
			ticket shm.Ticket
			size   int
			works  bool
		}{{forged, size, genuine}, {ticket, 2 * shm.PageSize, !genuine}} {
			mapped, err := b.Map(a.Identity(), try.ticket, try.size)
			if (err == nil) != try.works || errors.Is(err, shm.ErrDamaged) {
				t.Fatalf("%x for %d bytes, where %x is on offer: %v", try.ticket, try.size, ticket, err)
			} else if err == nil {
				testkit.Check(t, mapped.Close())
			}
		}
	}, make([]byte, 1+ticketSize-keep))
}
