package grant

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"slices"
	"sync"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestLocalContract(t *testing.T) {
	testContract(t, func(t *testing.T) (a, b Backend) {
		return opened(t)(OpenLocal()), opened(t)(OpenLocal())
	})
}

func TestRegionContract(t *testing.T) {
	testContract(t, func(t *testing.T) (a, b Backend) {
		path := RegionFile(t, 8<<20)
		return opened(t)(OpenRegion(path)), opened(t)(OpenRegion(path))
	})
}

// testContract checks what every back end promises. The function open returns
// two fresh ends that reach each other and have a few MiB to offer.
func testContract(t *testing.T, open func(*testing.T) (a, b Backend)) {
	const size = 3 * PageSize
	run := func(name string, test func(t *testing.T, a, b Backend)) {
		t.Run(name, func(t *testing.T) {
			a, b := open(t)
			test(t, a, b)
		})
	}

	run("the reader sees writes as they happen", func(t *testing.T, a, b Backend) {
		for _, size := range []int{PageSize, 2 * PageSize, 1<<20 + PageSize} {
			mine, theirs := share(t, a, b, size)
			if len(mine.Bytes()) != size || cap(mine.Bytes()) != size || len(theirs.Bytes()) != size {
				t.Fatalf("asked for %d bytes, got %d and %d", size, cap(mine.Bytes()), len(theirs.Bytes()))
			}
			fill(mine, 7)
			wantFilled(t, theirs, 7)
		}
	})

	run("used pages come back zeroed", func(t *testing.T, a, b Backend) {
		for range 3 {
			p, _ := offer(t, a, b, size)
			wantFilled(t, p, 0)
			fill(p, 0xff)
			Check(t, p.Close())
		}
	})

	run("pages outlive the offerer's back end", func(t *testing.T, a, b Backend) {
		mine, theirs := share(t, a, b, size)
		fill(mine, 1)
		Check(t, a.Close())
		next, _ := offer(t, b, a, size)
		fill(next, 2)
		wantFilled(t, theirs, 1)
	})

	run("pages outlive the reader's back end", func(t *testing.T, a, b Backend) {
		mine, _ := share(t, a, b, size)
		fill(mine, 1)
		Check(t, b.Close())
		offer(t, a, b, size)
		wantFilled(t, mine, 1)
	})

	run("a ticket works once", func(t *testing.T, a, b Backend) {
		_, ticket := offer(t, a, b, size)
		p, err := b.Map(a.Identity(), ticket, size)
		Check(t, err)
		wantNoMap(t, b, a.Identity(), ticket, size)
		Check(t, p.Close())
		wantNoMap(t, b, a.Identity(), ticket, size)
	})

	run("a ticket ends with its offer", func(t *testing.T, a, b Backend) {
		p, ticket := offer(t, a, b, size)
		Check(t, p.Close())
		wantNoMap(t, b, a.Identity(), ticket, size)
		_, next := offer(t, a, b, size)
		wantNoMap(t, b, a.Identity(), ticket, size)
		Check(t, a.Close())
		wantNoMap(t, b, a.Identity(), next, size)
	})

	run("wrong requests fail and spoil nothing", func(t *testing.T, a, b Backend) {
		offer(t, a, b, size)
		_, ticket := offer(t, a, b, size)
		offer(t, a, b, size)
		for i := range ticket {
			wantNoMap(t, b, a.Identity(), ticket[:i], size)
			for _, bit := range []byte{1, 0x80} {
				forged := slices.Clone(ticket)
				forged[i] ^= bit
				wantNoMap(t, b, a.Identity(), forged, size)
			}
		}
		for _, wrong := range []int{-PageSize, 0, size - 1, size - PageSize, size + PageSize, 2 * size, math.MaxInt &^ (PageSize - 1)} {
			wantNoMap(t, b, a.Identity(), ticket, wrong)
		}
		for _, wrong := range []int{-PageSize, 0, 1, PageSize + 1} {
			if _, _, err := a.Offer(b.Identity(), wrong); err == nil {
				t.Errorf("offered %d bytes", wrong)
			}
		}
		elsewhere, otherKind := a.Identity(), a.Identity()
		elsewhere.Scope[0]++
		otherKind.Kind++
		for _, stranger := range []Identity{elsewhere, otherKind} {
			wantNoMap(t, b, stranger, ticket, size)
			if _, _, err := a.Offer(stranger, size); err == nil {
				t.Errorf("made an offer to %v", stranger)
			}
		}
		_, err := b.Map(a.Identity(), ticket, size)
		Check(t, err)
	})

	run("space goes and comes back", func(t *testing.T, a, b Backend) {
		before := a.Space()
		mine, theirs := share(t, a, b, size)
		if got, want := a.Space(), (Space{before.Free - size, before.Total}); got != want {
			t.Errorf("with an offer open: %+v, want %+v", got, want)
		}
		for _, huge := range []int{int(before.Total) + PageSize, math.MaxInt} {
			_, _, err := a.Offer(b.Identity(), huge&^(PageSize-1))
			wantError(t, err, ErrNoSpace)
		}
		Check(t, mine.Close())
		Check(t, theirs.Close())
		if got := a.Space(); got != before {
			t.Errorf("afterwards: %+v, want %+v", got, before)
		}
	})

	run("closing twice is harmless", func(t *testing.T, a, b Backend) {
		first, _ := offer(t, a, b, size)
		Check(t, first.Close())
		second, _ := share(t, a, b, size)
		fill(second, 5)
		Check(t, first.Close())
		wantFilled(t, second, 5)
		_, ticket := offer(t, b, a, size)
		Check(t, a.Close())
		Check(t, a.Close())
		Check(t, second.Close())
		_, _, err := a.Offer(b.Identity(), size)
		wantError(t, err, fs.ErrClosed)
		_, err = a.Map(b.Identity(), ticket, size)
		wantError(t, err, fs.ErrClosed)
		if free := a.Space().Free; free != 0 {
			t.Errorf("a closed back end has %d bytes free", free)
		}
	})

	run("goroutines do not get each other's pages", func(t *testing.T, a, b Backend) {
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
					fill(mine, byte(i+1))
					theirs, err := to.Map(from.Identity(), ticket, size)
					if err == nil {
						err = mine.Close()
						wantFilled(t, theirs, byte(i+1))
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

// wantError checks that err is one line, wraps target if there is one, and has
// all the phrases.
func wantError(t testing.TB, err, target error, phrases ...string) {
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

func opened(t testing.TB) func(Backend, error) Backend {
	return func(b Backend, err error) Backend {
		t.Helper()
		Check(t, err)
		t.Cleanup(func() { b.Close() })
		return b
	}
}

func offer(t testing.TB, from, to Backend, size int) (Pages, Ticket) {
	t.Helper()
	p, ticket, err := from.Offer(to.Identity(), size)
	Check(t, err)
	return p, ticket
}

func share(t testing.TB, from, to Backend, size int) (mine, theirs Pages) {
	t.Helper()
	mine, ticket := offer(t, from, to, size)
	theirs, err := to.Map(from.Identity(), ticket, size)
	Check(t, err)
	return mine, theirs
}

func wantNoMap(t testing.TB, b Backend, peer Identity, ticket Ticket, size int) {
	t.Helper()
	if _, err := b.Map(peer, ticket, size); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("Map of %d bytes with ticket %x: %v, want a refusal", size, ticket, err)
	}
}

func fill(p Pages, b byte) { copy(p.Bytes(), bytes.Repeat([]byte{b}, len(p.Bytes()))) }

func wantFilled(t testing.TB, p Pages, b byte) {
	t.Helper()
	if n := bytes.Count(p.Bytes(), []byte{b}); n != len(p.Bytes()) {
		t.Errorf("only %d of %d bytes are %#x", n, len(p.Bytes()), b)
	}
}
