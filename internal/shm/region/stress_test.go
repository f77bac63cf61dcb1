package region

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/sys/memmap"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

const (
	stressGuests = 3
	mailboxes    = 8
)

// Processes of three guests offer, map and release pages and areas on a region that is too
// small for them, and are killed at random moments. Each complains if a page
// that it holds ever changes.
func TestKilledAtRandom(t *testing.T) {
	path, mail := RegionFile(t, 1<<20), RegionFile(t, 1<<20)
	children := make([]*Child, 2*stressGuests)
	stop := func(i int) {
		if said := children[i].Kill(); said != "" && said != "working\n" {
			t.Fatalf("a child said: %s", said)
		}
	}
	start := func(i int) {
		children[i] = StartChild(t, "stress", 0, path, mail, strconv.Itoa(1+i%stressGuests))
	}
	for i := range children {
		start(i)
	}
	for kill := range 60 {
		i := rand.IntN(len(children))
		stop(i)
		start(i)
		// Some die while they open, the others at work.
		if kill%3 != 0 {
			if line := children[i].Line(); line != "working" {
				t.Fatal(line, children[i].Kill())
			}
		}
		time.Sleep(rand.N(5 * time.Millisecond))
	}
	for i := range children {
		stop(i)
	}
	for g := 1; g <= stressGuests; g++ {
		Check(t, openAs(t, testGuest(g, 0), path).Close())
	}
	wantDirty(t, path, 0, 0)
	if s := inspect(t, host, path); len(s.Guests) != stressGuests {
		t.Errorf("guests: %+v", s.Guests)
	}
	wantPristine(t, openAs(t, testGuest(1, 0), path))
}

type stamped struct {
	shm.Pages
	stamp uint64
}

func (s stamped) verify() error {
	for at := 0; at < len(s.Bytes()); at += shm.PageSize {
		if got := binary.LittleEndian.Uint64(s.Bytes()[at:]); got != s.stamp {
			return fmt.Errorf("a page of generation %d has stamp %d", s.stamp, got)
		}
	}
	return nil
}

func stressChild(args []string) error {
	n, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	r, err := testGuest(n, 0).Open(args[0])
	if err != nil {
		return err
	}
	mail, err := device.Open(args[1], true)
	if err != nil {
		return err
	}
	fmt.Println("working")
	var held [6]stamped
	for {
		slot := &held[rand.IntN(len(held))]
		if slot.Pages != nil {
			if err := errors.Join(slot.verify(), slot.Close()); err != nil {
				return err
			}
		}
		// A mailbox holds the start of a ticket, and its number gives the size and the kind.
		box := rand.IntN(mailboxes)
		size := (1 + 3*box) * shm.PageSize
		offers, isArea := rand.IntN(2) == 0, box%2 == 1
		ticket := shm.Ticket(binary.LittleEndian.AppendUint64(nil, memmap.Words(mail.Bytes())[box].Load()))
		switch {
		case offers && isArea:
			slot.Pages, ticket, err = r.OfferArea(shm.NoDomain, size)
		case offers:
			slot.Pages, ticket, err = r.Offer(r.Identity(), size)
		case isArea:
			slot.Pages, err = r.MapArea(ticket, size)
		default:
			slot.Pages, err = r.Map(r.Identity(), append(ticket, r.client.ID[:]...), size)
		}
		if offers && err == nil {
			for at := 0; at < size; at += shm.PageSize {
				copy(slot.Bytes()[at:], ticket[4:8])
			}
			memmap.Words(mail.Bytes())[box].Store(binary.LittleEndian.Uint64(ticket))
		}
		switch {
		case err == nil:
			slot.stamp = uint64(binary.LittleEndian.Uint32(ticket[4:]))
		case !errors.Is(err, shm.ErrNoSpace) && !errors.Is(err, shm.ErrStale):
			return err
		}
	}
}
