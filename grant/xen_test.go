package grant

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/xen"
	. "github.com/xensock/xensock/internal/testkit"
)

var _ Notifier = (*xenBackend)(nil)

func TestXenIsAbsentOnlyOffXen(t *testing.T) {
	b, err := OpenXen()
	if err == nil {
		defer b.Close()
	}
	if errors.Is(err, ErrAbsent) == xen.Present() {
		t.Errorf("on Xen: %v, and OpenXen gives %v", xen.Present(), err)
	}
	if id, err := XenHostID(); !xen.Present() && (id != "" || err != nil) {
		t.Errorf("off Xen, the host ID is %q, %v", id, err)
	}
}

func TestXenRefusals(t *testing.T) {
	unreadable := fmt.Errorf("cannot open the device: %w", unix.EACCES)
	for _, c := range []struct {
		cause, want error
		phrase      string
	}{
		{unix.EPERM, fs.ErrPermission, "(SILO, or a FLASK rule) forbids domains 1 and 2"},
		{unix.EACCES, fs.ErrPermission, "xsm=dummy"},
		{xen.Denied, fs.ErrPermission, "SILO"},
		{unreadable, unreadable, "cannot open the device"},
		{unix.ESRCH, ErrElsewhere, "has no domain 2"},
		{xen.BadDomain, ErrElsewhere, "has no domain 2"},
		{xen.Status(-3), ErrElsewhere, "domain 2 here has no such offer for domain 1"},
		{xen.Again, xen.Again, "cannot reach domain 2"},
		{unix.ENOSPC, ErrNoSpace, "max_event_channels"},
	} {
		err := xenRefusal(c.cause, 1, 2)
		wantError(t, err, c.want, c.phrase)
		if errors.Is(err, ErrElsewhere) != errors.Is(c.want, ErrElsewhere) {
			t.Errorf("%v is taken for another host: %v", c.cause, err)
		}
	}
}

func TestXenTicket(t *testing.T) {
	refs := []xen.Ref{9, 0x01020304}
	ticket := newXenTicket(0x0a0b, 511, 33, refs)
	if got, want := fmt.Sprintf("%x %x", ticket[:1], ticket[17:]), "01 0b0a0000ff01210000000900000004030201"; got != want {
		t.Errorf("around its nonce the ticket is %s, want %s", got, want)
	}
	got, err := parseXenTicket(ticket, 2)
	if err != nil || got.Index != 0x0a0b || got.Slot != 511 || got.Port != 33 || !slices.Equal(got.refs, refs) {
		t.Errorf("parsed as %+v, %v", got, err)
	}
	if stampOf(ticket) == stampOf(newXenTicket(0x0a0b, 511, 33, refs)) {
		t.Error("two offers with the same numbers have one stamp")
	}
	for _, bad := range []Ticket{nil, ticket[:20], ticket[:len(ticket)-4], newXenTicket(1, xenSlots, 1, refs)} {
		_, err := parseXenTicket(bad, 2)
		wantError(t, err, nil, "no Xen ticket for 2 pages")
	}
	ticket[0]++
	_, err = parseXenTicket(ticket, 2)
	wantError(t, err, nil, "version 2", "same xensock release")
}

func TestXenLedger(t *testing.T) {
	path := RegionFile(t, 0)
	var files [5]*os.File
	var ledgers [len(files)]xenLedger
	for i := range files {
		var err error
		files[i], err = os.OpenFile(path, os.O_RDWR, 0)
		Check(t, err)
		defer files[i].Close()
		ledgers[i] = newXenLedger(int(files[i].Fd()))
		for j := range 2 {
			if granted, err := ledgers[i].take(100, 1024); granted != 200*i+100*j || err != nil {
				t.Fatalf("ledger %d sees %d granted, %v", i, granted, err)
			}
		}
	}
	l := &ledgers[0]
	wantCount := func(want int) {
		t.Helper()
		if got, err := l.count(); got != want || err != nil {
			t.Errorf("counted %d, %v, want %d", got, err, want)
		}
	}
	_, err := ledgers[1].take(25, 1024)
	wantError(t, err, ErrNoSpace, "25 wanted", "granted 1000 of its 1024", "echo 8192 > /sys/module/xen_gntalloc/parameters/limit")
	_, err = l.take(math.MaxInt/PageSize, 1024)
	wantError(t, err, ErrNoSpace, "granted 1000 of its 1024")
	wantCount(1000)

	Check(t, ledgers[1].give(150))
	Check(t, files[2].Close())
	wantCount(650)

	_, err = l.take(xenCeiling-650, 1<<20)
	Check(t, err)
	_, err = ledgers[3].take(1, 1<<20)
	wantError(t, err, ErrNoSpace, "8192 of the 8192", "disks and networks")
}
