package pool

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// maxRemembered is how many peers keep a row of their own once their links have closed.
const maxRemembered = 64

const pinnedObstacle = "it has a listener or connection on the vm network, or with Domains, and those need shared memory"

// A display is the state of a pool's card.
type display struct {
	own      procstatus.Card // with the links and obstacle of the last look
	departed map[string]procstatus.Row
	holder   procstatus.Holder
	shown    []byte
}

func describe(members []Member) (rows map[Member]procstatus.Row, obstacle string) {
	rows = make(map[Member]procstatus.Row, len(members))
	for _, m := range members {
		row, why := m.Describe()
		rows[m], obstacle = row, cmp.Or(obstacle, why)
	}
	return rows, obstacle
}

// The rest of this file needs the pool's mutex.

// remember keeps the bytes of a link that has closed.
func (d *display) remember(last procstatus.Row) {
	last.Shared, last.TCP, last.Backend, last.Why = 0, 0, "", ""
	if last == (procstatus.Row{Peer: last.Peer}) {
		return
	} else if d.departed == nil {
		d.departed = map[string]procstatus.Row{}
	}
	if _, known := d.departed[last.Peer]; !known && len(d.departed) >= maxRemembered {
		last.Peer = procstatus.Others
	}
	d.departed[last.Peer] = last.Plus(d.departed[last.Peer])
}

// update skips those that are members no more, as they have been remembered.
func (d *display) update(rows map[Member]procstatus.Row, obstacle string, members map[Member]struct{}) {
	byPeer := map[string]procstatus.Row{}
	maps.Copy(byPeer, d.departed)
	for m, row := range rows {
		if _, still := members[m]; still {
			byPeer[row.Peer] = row.Plus(byPeer[row.Peer])
		}
	}
	d.own.Links, d.own.Obstacle = slices.Collect(maps.Values(byPeer)), obstacle
}

func (d *display) clear() {
	d.holder.Clear()
	d.shown = nil
}

// show puts the card wherever it has changed. A process works without one, so a
// failure only means another try at the next look.
func (p *Pool) show() {
	d := &p.display
	if d.own.PID == 0 {
		own := procstatus.Own()
		d.own.PID, d.own.Command = own.PID, own.Command
	}
	c := d.own
	if p.pinned > 0 {
		c.Obstacle = pinnedObstacle
	}
	for h := range p.open {
		switch kind := h.backend.Identity().Kind; kind {
		case grant.Region:
			c.Holds = append(c.Holds, kind.String()+" "+grant.MemoryOf(h.backend).Path)
		case grant.Xen:
			c.Holds = append(c.Holds, kind.String())
		case grant.Local: // moves with the guest
		}
	}
	slices.Sort(c.Holds)
	c.Holds = slices.Compact(c.Holds)
	sheet := c.Encode()
	post := func(shown *[]byte, on granthook.Bulletin) {
		if !bytes.Equal(*shown, sheet) && on.Show(sheet) == nil {
			*shown = sheet
		}
	}
	post(&d.shown, &d.holder)
	for h := range p.open {
		if bulletin, ok := h.backend.(granthook.Bulletin); ok {
			post(&h.shown, bulletin)
		}
	}
}
