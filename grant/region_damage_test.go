package grant

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestRandomDamage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noticed := 0
	const rounds = 300
	for round := range rounds {
		path := RegionFile(t, 1<<20)
		a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		mine, theirs := share(t, a, b, 3*PageSize)
		_, ticket := offer(t, a, b, 2*PageSize)
		starts := []wordIndex{magicAt, generationAt, guestAt(1), guestAt(2), guestAt(3), processAt(1), processAt(3), tallyAt(0), a.tables.pageAt(3)}
		for range 1 + random.IntN(6) {
			word := &a.tables.words[starts[random.IntN(len(starts))]+wordIndex(random.IntN(4))]
			word.Store([]uint64{0, 1<<64 - 1, random.Uint64(), word.Load() ^ 1<<random.IntN(64)}[random.IntN(4)])
		}

		_, _, offerErr := a.Offer(b.Identity(), 4*PageSize)
		_, mapErr := b.Map(a.Identity(), ticket, 2*PageSize)
		if s := b.Space(); s.Free < 0 || s.Free > s.Total {
			t.Errorf("round %d: %+v", round, s)
		}
		if errors.Is(offerErr, ErrDamaged) {
			noticed++
		}
		_, statusErr := host.inspect(path)
		_, reclaimErr := host.reclaim(path, GuestStatus{Domain: 2, word: b.home.word})
		c, openErr := testGuest(3, 1).open(path)
		if openErr == nil {
			openErr = c.Close()
		}
		fill(mine, 3)
		wantFilled(t, theirs, 3)
		for _, err := range []error{offerErr, mapErr, statusErr, reclaimErr, openErr, a.Close(), b.Close()} {
			// No message names the region unless it was meant, and a fault would
			// mean an access out of bounds.
			if err != nil && (!errors.Is(err, errStale) && !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "no memory behind")) {
				t.Errorf("round %d: %v", round, err)
			}
		}
	}
	if noticed < rounds/4 {
		t.Errorf("Offer noticed only %d of %d", noticed, rounds)
	}
}

func TestDamageStopsOffersForGood(t *testing.T) {
	for _, at := range []wordIndex{magicAt, sizeAt, idAt + 1, guestAt(1), processAt(1), tallyAt(0), layoutFor(1 << 20).pageAt(1)} {
		r := openAs(t, testGuest(1, 0), RegionFile(t, 1<<20))
		offer(t, r, r, PageSize)
		good := r.tables.words[at].Swap(1<<64 - 1)
		_, _, err := r.Offer(r.Identity(), PageSize)
		wantError(t, err, ErrDamaged, r.tables.path)
		r.tables.words[at].Store(good)
		_, _, err = r.Offer(r.Identity(), PageSize)
		wantError(t, err, ErrDamaged)
		if free := r.Space().Free; free != 0 {
			t.Errorf("word %d: %d bytes free", at, free)
		}
	}
}

func TestTruncationGivesErrors(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 0), path)
	p, _ := offer(t, r, r, PageSize)
	Check(t, os.Truncate(path, 0))
	_, _, err := r.Offer(r.Identity(), PageSize)
	wantError(t, err, ErrDamaged, "truncated")
	wantError(t, p.Close(), ErrDamaged)
}

func TestFullTmpfsGivesErrors(t *testing.T) {
	c := startChild(t, "full tmpfs", syscall.CLONE_NEWNS, t.TempDir())
	line := c.line()
	if strings.HasPrefix(line, "cannot mount") {
		t.Skip(line)
	}
	if line != "ok" {
		t.Fatal(line, c.kill())
	}
}

func fullTmpfsChild(args []string) error {
	dir := args[0]
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=200k"); err != nil {
		return fmt.Errorf("cannot mount: %w", err)
	}
	sparse := func(name string) (Backend, error) {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<20)); err != nil {
			return nil, err
		}
		return OpenRegion(path)
	}
	b, err := sparse("fits")
	if err != nil {
		return err
	}
	_, _, offerErr := b.Offer(b.Identity(), 512<<10)
	_, openErr := sparse("second")
	_, createErr := CreateRegion(filepath.Join(dir, "third"), 1<<20, 0o600)
	for _, err := range []error{offerErr, openErr, createErr} {
		if !errors.Is(err, ErrNoSpace) || !strings.Contains(err.Error(), "file system has no room") {
			return fmt.Errorf("wrong error: %w", err)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "third")); err == nil {
		return errors.New("a failed CreateRegion left its file")
	}
	if s := b.Space(); s.Free != s.Total {
		return fmt.Errorf("a failed Offer kept pages: %+v", s)
	}
	if _, _, err := b.Offer(b.Identity(), PageSize); err != nil {
		return err
	}
	fmt.Println("ok")
	return nil
}
