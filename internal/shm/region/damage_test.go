package region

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

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/shm/region/layout"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestRandomDamage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noticed := 0
	const rounds = 300
	for round := range rounds {
		path := RegionFile(t, 1<<20)
		a, b := openAs(t, testGuest(1, 1), path), openAs(t, testGuest(2, 2), path)
		mine, theirs := SharePages(t, a, b, 3*shm.PageSize)
		_, ticket := Offer(t, a, b, 2*shm.PageSize)
		starts := []layout.Index{layout.MagicAt, layout.GenerationAt, layout.GuestAt(1), layout.GuestAt(2), layout.GuestAt(3), layout.ProcessAt(1), layout.ProcessAt(3), layout.TallyAt(0), a.client.PageAt(3)}
		for range 1 + random.IntN(6) {
			word := &a.client.Words[starts[random.IntN(len(starts))]+layout.Index(random.IntN(4))]
			word.Store([]uint64{0, 1<<64 - 1, random.Uint64(), word.Load() ^ 1<<random.IntN(64)}[random.IntN(4)])
		}

		_, _, offerErr := a.Offer(b.Identity(), 4*shm.PageSize)
		_, mapErr := b.Map(a.Identity(), ticket, 2*shm.PageSize)
		if s := b.Space(); s.Free < 0 || s.Free > s.Total {
			t.Errorf("round %d: %+v", round, s)
		}
		if errors.Is(offerErr, shm.ErrDamaged) {
			noticed++
		}
		_, statusErr := host.Inspect(path)
		_, reclaimErr := host.Reclaim(path, GuestStatus{Domain: 2, word: b.client.Guest.Word})
		c, openErr := testGuest(3, 1).Open(path)
		if openErr == nil {
			openErr = c.Close()
		}
		Fill(mine, 3)
		WantFilled(t, theirs, 3)
		for _, err := range []error{offerErr, mapErr, statusErr, reclaimErr, openErr, a.Close(), b.Close()} {
			// No message names the region unless it was meant, and a fault would
			// mean an access out of bounds.
			if err != nil && (!errors.Is(err, shm.ErrStale) && !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "no memory behind")) {
				t.Errorf("round %d: %v", round, err)
			}
		}
	}
	if noticed < rounds/4 {
		t.Errorf("Offer noticed only %d of %d", noticed, rounds)
	}
}

func TestDamageStopsOffersForGood(t *testing.T) {
	for _, at := range []layout.Index{layout.MagicAt, layout.SizeAt, layout.IDAt + 1, layout.GuestAt(1), layout.ProcessAt(1), layout.TallyAt(0), layout.For(1 << 20).PageAt(1)} {
		r := openAs(t, testGuest(1, 0), RegionFile(t, 1<<20))
		Offer(t, r, r, shm.PageSize)
		good := r.client.Words[at].Swap(1<<64 - 1)
		_, _, err := r.Offer(r.Identity(), shm.PageSize)
		WantError(t, err, shm.ErrDamaged, r.client.Path())
		r.client.Words[at].Store(good)
		_, _, err = r.Offer(r.Identity(), shm.PageSize)
		WantError(t, err, shm.ErrDamaged)
		if free := r.Space().Free; free != 0 {
			t.Errorf("word %d: %d bytes free", at, free)
		}
	}
}

func TestTruncationGivesErrors(t *testing.T) {
	path := RegionFile(t, 1<<20)
	r := openAs(t, testGuest(1, 0), path)
	p, _ := Offer(t, r, r, shm.PageSize)
	Check(t, os.Truncate(path, 0))
	_, _, err := r.Offer(r.Identity(), shm.PageSize)
	WantError(t, err, shm.ErrDamaged, "truncated")
	WantError(t, p.Close(), shm.ErrDamaged)
}

func TestFullTmpfsGivesErrors(t *testing.T) {
	c := StartChild(t, "full tmpfs", syscall.CLONE_NEWNS, t.TempDir())
	line := c.Line()
	if strings.HasPrefix(line, "cannot mount") {
		t.Skip(line)
	}
	if line != "ok" {
		t.Fatal(line, c.Kill())
	}
}

func fullTmpfsChild(args []string) error {
	dir := args[0]
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=200k"); err != nil {
		return fmt.Errorf("cannot mount: %w", err)
	}
	sparse := func(name string) (shm.Backend, error) {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<20)); err != nil {
			return nil, err
		}
		return This().Open(path)
	}
	b, err := sparse("fits")
	if err != nil {
		return err
	}
	_, _, offerErr := b.Offer(b.Identity(), 512<<10)
	_, openErr := sparse("second")
	_, createErr := Create(device.Ivshmem, filepath.Join(dir, "third"), 1<<20, 0o600)
	for _, err := range []error{offerErr, openErr, createErr} {
		if !errors.Is(err, shm.ErrNoSpace) || !strings.Contains(err.Error(), "file system has no room") {
			return fmt.Errorf("wrong error: %w", err)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "third")); err == nil {
		return errors.New("a failed CreateRegion left its file")
	}
	if s := b.Space(); s.Free != s.Total {
		return fmt.Errorf("a failed Offer kept pages: %+v", s)
	}
	if _, _, err := b.Offer(b.Identity(), shm.PageSize); err != nil {
		return err
	}
	fmt.Println("ok")
	return nil
}
