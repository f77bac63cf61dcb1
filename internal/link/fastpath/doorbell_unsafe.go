package fastpath

import (
	"sync/atomic"
	"unsafe"
)

// A Doorbell lets C see, without a call, whether the process's mailbox has letters.
type Doorbell struct {
	Gate Gate           // guards Word
	Word unsafe.Pointer // a word in the mailbox, which is not zero while there are letters
}

// Show lets C read the word. RegisterBarrier must have succeeded.
func (d *Doorbell) Show(word *atomic.Uint64) {
	d.Word = unsafe.Pointer(word)
	d.Gate.Open()
}

// Hide returns once C has stopped reading the word.
func (d *Doorbell) Hide() {
	if d.Gate.IsOpen() {
		d.Gate.Close()
		d.Gate.WaitEmpty()
	}
}
