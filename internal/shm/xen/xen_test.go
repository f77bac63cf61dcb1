package xen

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

var (
	_ shm.Notifier   = (*Backend)(nil)
	_ shm.AreaSharer = (*Backend)(nil)
)

func TestXenIsAbsentOnlyOffXen(t *testing.T) {
	b, err := Open()
	if err == nil {
		defer b.Close()
	}
	if errors.Is(err, shm.ErrAbsent) == sysxen.Present() {
		t.Errorf("on Xen: %v, and OpenXen gives %v", sysxen.Present(), err)
	}
	if id, err := HostID(); !sysxen.Present() && (id != "" || err != nil) {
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
		{sysxen.Denied, fs.ErrPermission, "SILO"},
		{unreadable, unreadable, "cannot open the device"},
		{unix.ESRCH, shm.ErrElsewhere, "has no domain 2"},
		{sysxen.BadDomain, shm.ErrElsewhere, "has no domain 2"},
		{sysxen.Status(-3), shm.ErrElsewhere, "domain 2 here has no such offer for domain 1"},
		{sysxen.Again, sysxen.Again, "cannot reach domain 2"},
		{unix.ENOSPC, shm.ErrNoSpace, "max_event_channels"},
	} {
		err := explainRefusal(c.cause, 1, 2)
		WantError(t, err, c.want, c.phrase)
		if errors.Is(err, shm.ErrElsewhere) != errors.Is(c.want, shm.ErrElsewhere) {
			t.Errorf("%v is taken for another host: %v", c.cause, err)
		}
	}
}

func TestXenTicket(t *testing.T) {
	refs := []sysxen.Ref{9, 0x01020304}
	ticket := newTicket(0x0a0b, 511, 33, refs)
	if got, want := fmt.Sprintf("%x %x", ticket[:1], ticket[17:]), "01 0b0a0000ff01210000000900000004030201"; got != want {
		t.Errorf("around its nonce the ticket is %s, want %s", got, want)
	}
	got, err := parseTicket(ticket, 2)
	if err != nil || got.Index != 0x0a0b || got.Slot != 511 || got.Port != 33 || !slices.Equal(got.refs, refs) {
		t.Errorf("parsed as %+v, %v", got, err)
	}
	if stampOf(ticket) == stampOf(newTicket(0x0a0b, 511, 33, refs)) {
		t.Error("two offers with the same numbers have one stamp")
	}
	for _, bad := range []shm.Ticket{nil, ticket[:20], ticket[:len(ticket)-4], newTicket(1, indexSlots, 1, refs)} {
		_, err := parseTicket(bad, 2)
		WantError(t, err, nil, "no Xen ticket for 2 pages")
	}
	ticket[0]++
	_, err = parseTicket(ticket, 2)
	WantError(t, err, nil, "version 2", "same xensock release")
}

func TestXenLedger(t *testing.T) {
	path := RegionFile(t, 0)
	var files [5]*os.File
	var ledgers [len(files)]ledger
	for i := range files {
		var err error
		files[i], err = os.OpenFile(path, os.O_RDWR, 0)
		Check(t, err)
		defer files[i].Close()
		ledgers[i] = newLedger(int(files[i].Fd()))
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
	WantError(t, err, shm.ErrNoSpace, "25 wanted", "granted 1000 of its 1024", "echo 8192 > /sys/module/xen_gntalloc/parameters/limit")
	_, err = l.take(math.MaxInt/shm.PageSize, 1024)
	WantError(t, err, shm.ErrNoSpace, "granted 1000 of its 1024")
	wantCount(1000)

	Check(t, ledgers[1].give(150))
	Check(t, files[2].Close())
	wantCount(650)

	_, err = l.take(maxGrants-650, 1<<20)
	Check(t, err)
	_, err = ledgers[3].take(1, 1<<20)
	WantError(t, err, shm.ErrNoSpace, "8192 of the 8192", "disks and networks")
}

func FuzzXenAreaTicket(f *testing.F) {
	const pages = 2
	good := areaTicket{Owner: 1, Reader: 2, Index: 7, Slot: indexSlots - 1, List: 9, Pages: pages}.issue()
	clear(good[1:17]) // the nonce
	if want := "01" + strings.Repeat("00", 16) + "0100" + "0200" + "07000000" + "ff01" + "09000000" + "02000000"; fmt.Sprintf("%x", []byte(good)) != want || len(good) > shm.MaxAreaTicket {
		f.Fatalf("the ticket is %x, want %s", good, want)
	}
	fuzzkit.Fuzz(f, func(t *testing.T, ticket []byte) {
		parsed, err := parseAreaTicket(ticket, pages)
		if err != nil {
			if !strings.Contains(err.Error(), "Xen ticket") || bytes.Equal(ticket, good) {
				t.Error(err)
			}
			return
		}
		again := parsed.issue()
		copy(again[1:], parsed.Nonce[:])
		if !bytes.Equal(again, ticket) || parsed.Slot >= indexSlots || parsed.Pages != pages {
			t.Errorf("it came back as %x", again)
		}
	}, []byte(good))
}

func FuzzXenTicketAndIndex(f *testing.F) {
	listed := newTicket(7, indexSlots-1, 33, []sysxen.Ref{9, 10})
	clear(listed[1:17]) // the nonce
	fuzzkit.Fuzz(f, func(t *testing.T, ticket []byte) {
		parsed, err := parseTicket(ticket, 2)
		if err != nil {
			if !strings.Contains(err.Error(), "Xen ticket") || bytes.Equal(ticket, listed) {
				t.Error(err)
			}
			return
		}
		again := newTicket(parsed.Index, parsed.Slot, parsed.Port, parsed.refs)
		copy(again[1:], parsed.Nonce[:])
		if !bytes.Equal(again, ticket) {
			t.Errorf("it came back as %x", again)
		}
		page := &index{words: memmap.Words(make([]byte, shm.PageSize))}
		slot{page, indexSlots - 1}.set(stampOf(listed), flagOffered)
		flags, found := stampOf(ticket).flagsIn(page.words[parsed.Slot].Load())
		if found != bytes.Equal(ticket, listed) || found && flags != flagOffered {
			t.Errorf("in the index: %v, with flags %#x", found, flags)
		}
	}, []byte(listed))
}

func TestAdviceFitsTheErrno(t *testing.T) {
	CheckCures(t, "map grants", func(err error) error { return mapError(1, 1, err) }, map[unix.Errno]string{unix.EINVAL: "max_maptrack_frames"})
}
