package grant

import (
	"bytes"

	"github.com/xensock/xensock/internal/granthook"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

var _ granthook.Bulletin = (*region)(nil)

// A process's card is an offer of one page that is made to nobody. It is known
// by its first bytes, and goes with the process as any page does.

func (r *region) Show(sheet []byte) error {
	if _, err := r.Enrol(); err != nil {
		return err
	}
	return r.use(func() error {
		if r.card == nil {
			e, err := r.claim(1)
			if err != nil {
				return err
			}
			if r.card, err = r.hold(e, owner); err != nil {
				return err
			}
			r.offered -= PageSize // the share is for rings
		}
		n := copy(r.card.mem, sheet)
		clear(r.card.mem[n:]) // the end of a longer card
		return nil
	})
}

// cardOn returns a copy of the page if it is a card, and else nil.
func (t *tables) cardOn(page int, w pageWord) (sheet []byte) {
	mem := t.bytesOf(page)
	if w&(pageFirst|pageLast|pageMapped) != pageFirst|pageLast || !bytes.HasPrefix(mem, []byte(procstatus.Magic)) {
		return nil
	}
	// Its owner may be rewriting it.
	for try := 0; try < 4 && !bytes.Equal(sheet, mem); try++ {
		sheet = bytes.Clone(mem)
	}
	return sheet
}
