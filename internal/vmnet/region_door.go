package vmnet

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock/internal/granthook"
)

// knockLimit is how long a caller may take between claiming a slot and knocking.
const knockLimit = time.Second

// A regionDoor keeps a mailbox stocked, and turns knocks into calls.
type regionDoor struct {
	medium regionMedium
	queue  chan<- *Call

	mu      sync.Mutex
	entry   *entry
	mailbox granthook.Mailbox // nil unless the door is open
	slots   [granthook.Slots]slot
}

// A slot gets a new page for every call, since a caller that has stalled keeps
// its hold on the old one.
//
//	empty --stock--> waiting --knock--> calling --Call.Close--> empty
//	                    +--taken, and no knock--> empty
type slot struct {
	page    granthook.Page // while waiting
	takenAt time.Time
	starved time.Time // when the region last had no page for it
	calling atomic.Bool
}

func (m regionMedium) listen(port uint16, queue chan<- *Call) (door, error) {
	d := &regionDoor{medium: m, queue: queue}
	if err := d.open(port); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *regionDoor) open(port uint16) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.entry, err = d.medium.poll(d.serve, d.medium.self); err != nil {
		return err
	}
	if d.mailbox, err = d.medium.region.Post(port); err != nil {
		return err
	}
	for i := 0; i < len(d.slots) && err == nil; i++ {
		err = d.stock(i)
	}
	return err
}

func (d *regionDoor) stock(i int) (err error) {
	d.slots[i].takenAt = time.Time{}
	d.slots[i].page, err = d.mailbox.Stock(i, func(page []byte) {
		own, _ := halves(page)
		own.bell.Store(d.entry.bit)
	})
	return err
}

func (d *regionDoor) serve() (again bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mailbox == nil {
		return false
	}
	for i := range d.slots {
		s := &d.slots[i]
		if s.page != nil && d.mailbox.Taken(i) {
			d.answer(s)
		}
		// An offer that fails has swept the region first, so it is not repeated at once.
		if s.page == nil && !s.calling.Load() && time.Since(s.starved) >= longestPause && d.stock(i) != nil {
			s.starved = time.Now()
		}
	}
	return false
}

func (d *regionDoor) answer(s *slot) {
	own, theirs := halves(s.page.Bytes())
	caller := granthook.Process{Slot: theirs.callerSlot.Load(), Word: theirs.callerWord.Load()}
	if caller.Slot == 0 {
		if s.takenAt.IsZero() {
			s.takenAt = time.Now()
		} else if time.Since(s.takenAt) >= knockLimit {
			_ = d.hangUp(s) // the next stock meets the same damage
		}
		return
	}
	if len(d.queue) == cap(d.queue) {
		return
	}
	c := &Channel{own: own, peer: theirs, pages: []io.Closer{s.page, vacancy{d, s}}}
	if d.medium.attach(c, caller) != nil {
		return // cannot be, while the door keeps the poller going
	}
	s.page = nil
	s.calling.Store(true)
	d.queue <- d.medium.newCall(c, caller)
}

// A vacancy has a slot stocked again when its call is closed.
type vacancy struct {
	door *regionDoor
	slot *slot
}

func (v vacancy) Close() error {
	v.slot.calling.Store(false)
	v.door.recheck()
	return nil
}

// hangUp gives up a waiting page, which a caller may just have taken.
func (d *regionDoor) hangUp(s *slot) error {
	page := s.page
	s.page = nil
	own, theirs := halves(page.Bytes())
	own.closed.Store(1)
	// A caller that knocks later than this finds the lane closed.
	if slot := theirs.callerSlot.Load(); slot != 0 {
		d.medium.ring(granthook.Process{Slot: slot}, theirs)
	}
	return page.Close()
}

func (d *regionDoor) recheck() { d.entry.expect() }

func (d *regionDoor) close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mailbox != nil {
		err, d.mailbox = d.mailbox.Close(), nil
	}
	for i := range d.slots {
		if s := &d.slots[i]; s.page != nil {
			err = errors.Join(err, d.hangUp(s))
		}
	}
	if d.entry != nil {
		d.entry.close()
	}
	return err
}
