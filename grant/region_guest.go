package grant

import (
	"encoding/binary"
	"os"

	"github.com/xensock/xensock/internal/sys/machine"
)

// A guest is the kernel that this process runs on, be it a VM's or the host's.
// Its slot is found by its boot ID, since only root can read its UUID.
type guest struct {
	boot                   [16]byte
	uuid                   [16]byte // zero if unknown
	name                   string
	pciDevices, daxDevices string // directories in sysfs
}

func thisGuest() (*guest, error) {
	boot, err := machine.BootID()
	if err != nil {
		return nil, err
	}
	uuid, _ := machine.UUID()
	name, _ := os.Hostname() // only ever shown to people
	return &guest{boot: boot, uuid: uuid, name: name, pciDevices: pciDevices, daxDevices: daxBus}, nil
}

func (g *guest) key() bootKey { return keyOf(g.boot[:]) }

func keyOf(parts ...[]byte) bootKey {
	sum := digest(parts...)
	return bootKey(binary.LittleEndian.Uint64(sum[:]) & (1<<bootKeyBits - 1))
}

func (g *guest) view(f *regionFile) view {
	sum := digest(g.boot[:], f.inode[:])
	return view(binary.LittleEndian.Uint32(sum[:]))
}

// A guestSlot is a slot and its word, as read at some moment.
type guestSlot struct {
	domain DomainID
	word   guestWord
}

func (t *tables) guest(d DomainID) guestSlot {
	return guestSlot{d, guestWord(t.load(guestAt(d)))}
}

// guests returns the slots that are in use, and the first that is not, whose
// domain is zero if there is none.
func (t *tables) guests() (used []guestSlot, free guestSlot, err error) {
	for d := DomainID(1); d <= maxGuests; d++ {
		switch s := t.guest(d); {
		case s.word.state() == slotInvalid:
			return nil, free, t.damaged("the slot of domain %d reads %#x", d, s.word)
		case s.word.state() != slotFree:
			used = append(used, s)
		case free.domain == 0:
			free = s
		}
	}
	return used, free, nil
}

// vacate frees a guest's slot, which makes its processes dead to any sweep.
func (t *tables) vacate(s guestSlot) bool {
	return swap(t.regionFile, guestAt(s.domain), s.word, s.word.with(slotFree))
}

func (t *tables) isPreviousBoot(s guestSlot, g *guest) bool {
	if g.uuid == [16]byte{} || s.word.state() != slotLive {
		return false
	}
	uuid, ok := t.readLabel(s, uuidLabel)
	return ok && [16]byte(uuid) == g.uuid && s.word.key() != g.key()
}

// joinGuest returns g's slot, which it takes first if need be.
//
// Two processes of one guest can pick different slots, if only one knows the
// UUID or a slot falls free between them. So a slot is first marked as joining,
// and goes live only after a later look at the table has shown no rival. Of two
// rivals, the one that was marked last is sure to see the other.
func (t *tables) joinGuest(g *guest) (guestSlot, error) {
	key := g.key()
	var candidate guestSlot // was joining before the latest look began
	// Each repeat means that somebody else got a step further.
	for range 16 * maxGuests {
		used, pick, err := t.guests()
		if err != nil {
			return guestSlot{}, err
		}
		var live guestSlot
		var joining, previous []guestSlot
		for _, s := range used {
			switch {
			case t.isPreviousBoot(s, g):
				previous = append(previous, s)
			case s.word.key() != key:
			case s.word.state() == slotLive:
				live = s
			default:
				joining = append(joining, s)
			}
		}
		switch {
		case live.domain != 0:
			t.describe(live, g)
			for _, s := range append(joining, previous...) {
				t.vacate(s)
			}
			return live, nil
		case len(joining) > 1:
			t.vacate(joining[len(joining)-1])
		case len(joining) == 1 && joining[0] == candidate:
			swap(t.regionFile, guestAt(candidate.domain), candidate.word, candidate.word.with(slotLive))
		case len(joining) == 1:
			candidate = joining[0]
		case len(previous) == 0 && pick.domain == 0:
			return guestSlot{}, explain(ErrNoSpace, "region %s already has %d guests, which is the most (free the slots of dead ones with xsctl region reclaim)", t.path, maxGuests)
		default:
			if len(previous) > 0 {
				pick = previous[0]
			}
			swap(t.regionFile, guestAt(pick.domain), pick.word, pick.word.takenBy(key))
		}
	}
	return guestSlot{}, t.damaged("its table of guests never stops changing")
}

// describe adds the labels that a slot still lacks.
func (t *tables) describe(s guestSlot, g *guest) {
	if g.uuid != [16]byte{} {
		t.writeLabel(s, uuidLabel, g.uuid[:])
	}
	t.writeLabel(s, bootLabel, g.boot[:])
	t.writeLabel(s, nameLabel, []byte(g.name))
}

// seal ties a label to one tenant of a slot. A label that is half written, or
// left by an earlier tenant, counts as absent: to believe a leftover UUID would
// be to sweep a living guest.
func seal(s guestSlot, value []byte) uint64 {
	sum := digest(binary.LittleEndian.AppendUint64(nil, uint64(s.word)), value)
	return binary.LittleEndian.Uint64(sum[:])
}

func (t *tables) readLabel(s guestSlot, l label) ([]byte, bool) {
	at := guestAt(s.domain) + l.offset
	var value []byte
	for i := range l.words {
		value = binary.LittleEndian.AppendUint64(value, t.load(at+i))
	}
	return value, t.load(at+l.words) == seal(s, value)
}

func (t *tables) writeLabel(s guestSlot, l label, text []byte) {
	if _, ok := t.readLabel(s, l); ok {
		return
	}
	at := guestAt(s.domain) + l.offset
	value := make([]byte, l.words*wordSize)
	copy(value, text)
	for i := range l.words {
		t.toWrite(at + i).Store(binary.LittleEndian.Uint64(value[i*wordSize:]))
	}
	t.toWrite(at + l.words).Store(seal(s, value))
}
