//go:build guests && long

package xen

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	sysxen "github.com/xensock/xensock/internal/sys/xen"
)

func (a *XenActor) OfferArea(c XenCue, r *XenAnswer) error {
	area, ticket, err := a.backend.(shm.AreaSharer).OfferArea(c.Peer, c.Pages*shm.PageSize)
	if err == nil {
		a.area, r.Ticket = area, ticket
	}
	return labelled(err)
}

func (a *XenActor) MapArea(c XenCue, _ *XenAnswer) error {
	area, err := a.backend.(shm.AreaSharer).MapArea(c.Ticket, c.Pages*shm.PageSize)
	if err == nil {
		a.area = area
	}
	return labelled(err)
}

// PassArea checks that the area holds the byte Count, and then fills it. The first word of
// each page has the page's number added, so that a wrong order shows.
func (a *XenActor) PassArea(c XenCue, _ *XenAnswer) error {
	pattern := func(fill byte) []byte {
		all := bytes.Repeat([]byte{fill}, len(a.area.Bytes()))
		for at := 0; at < len(all) && fill != 0; at += shm.PageSize {
			all[at] += byte(at / shm.PageSize)
			all[at+1] += byte(at / shm.PageSize >> 8)
		}
		return all
	}
	if !bytes.Equal(a.area.Bytes(), pattern(byte(c.Count))) {
		return fmt.Errorf("the area does not hold pattern %d", c.Count)
	}
	copy(a.area.Bytes(), pattern(c.Fill))
	return nil
}

func (a *XenActor) CloseArea(XenCue, *XenAnswer) error { return a.area.Close() }

// pass has each actor in turn find what the one before has written.
func pass(from int, actors ...*actor) (last int) {
	for _, a := range actors {
		a.t.Helper()
		a.do("PassArea", XenCue{Count: from, Fill: byte(from + 1)})
		from++
	}
	return from
}

func (h xenHost) testAreas(t *testing.T) {
	const pages, granted = 100, 100 + 2 // with the page of holders and the list
	owner, first, second, third := openActor(t, h.vm1), openActor(t, h.vm2), openActor(t, h.vm2), openActor(t, h.vm3)
	wantInterlock := func(a *actor, set bool) {
		t.Helper()
		got := shell(t, h.dom0, "xenstore-read "+sysxen.Home(sysxen.Domain(a.domain))+"/"+sysxen.SuspendPortKey)
		if (got != "") != set {
			t.Errorf("the suspend port of domain %d is %q", a.domain, got)
		}
	}
	offer := func(pages int) XenCue {
		return XenCue{Pages: pages, Ticket: owner.do("OfferArea", XenCue{Peer: first.domain, Pages: pages}).Ticket}
	}
	space := func() shm.Space { return owner.do("Space", XenCue{}).Space }
	whole := shm.Space{Free: 1024 * shm.PageSize, Total: 1024 * shm.PageSize}

	t.Log("the owner goes last")
	owner.fails("OfferArea", XenCue{Peer: first.domain, Pages: 767}, "[no space]", "769 wanted", "256 must stay free for rings", sysxen.LimitFile)
	stale := offer(pages)
	owner.wantFree(1024-granted-1, 1024-granted)
	first.do("MapArea", stale)
	wantInterlock(owner, true)
	wantInterlock(first, true)
	third.fails("MapArea", stale, "granted these to domain 2", "not to domain 3")
	pass(0, owner, first, owner)
	first.do("CloseArea", XenCue{})
	owner.do("CloseArea", XenCue{})
	owner.wantFree(1024, 1024)
	wantInterlock(owner, false)
	wantInterlock(first, false)

	t.Log("the owner goes first, and a holder is killed")
	area := offer(pages)
	first.fails("MapArea", stale, "no such offer")
	forged := XenCue{Pages: pages, Ticket: slices.Clone(area.Ticket)}
	forged.Ticket[len(forged.Ticket)-8]++ // another page as the list
	first.fails("MapArea", forged, "no such offer")
	first.do("MapArea", area)
	second.do("MapArea", area)
	last := pass(0, first, second, owner)
	owner.do("CloseArea", XenCue{})
	pass(last, first, second)
	first.do("CloseArea", XenCue{})
	owner.wantFree(1024-granted, 1024-granted)
	second.kill()
	eventually(t, "after the last holder's death", whole, space)

	t.Log("the list of refs has two pages")
	shell(t, h.vm1, "echo 2048 >"+sysxen.LimitFile)
	first.do("MapArea", offer(refsPerPage+1))
	shell(t, h.vm1, "echo 1024 >"+sysxen.LimitFile)
	pass(0, owner, first, owner)
	first.do("CloseArea", XenCue{})
	owner.do("CloseArea", XenCue{})

	t.Log("the owner is killed")
	first.do("MapArea", offer(2))
	last = pass(0, owner)
	owner.kill()
	pass(last, first, first)
	first.do("CloseArea", XenCue{})
	heir := openActor(t, h.vm1)
	heir.wantFree(1024, 1024)
	heir.do("GrantRaw", XenCue{Pages: 1024})
}
