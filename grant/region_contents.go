package grant

import (
	"bytes"
	"fmt"

	"golang.org/x/sys/unix"
)

var zeroPage [PageSize]byte

func (l layout) offsetOf(page int) int64 { return l.dataStart + int64(page)*PageSize }

func (t *tables) bytesOf(page int) []byte { return t.mem[t.offsetOf(page):][:PageSize] }

// clearPage writes zeros to a page. The caller must be its only holder, and its word
// must be marked as mapped, so that nobody can join. The compare-and-swap that frees
// the page orders these zeros before the next owner's writes.
func (t *tables) clearPage(page int) {
	if t.beforeWrite != nil {
		t.beforeWrite()
	}
	clear(t.bytesOf(page))
}

// hasData reports whether a page holds anything but zeros. It reads a plain file
// into buf, because a read of the mapping would fill a hole, or fault on a full file system.
func (t *tables) hasData(page int, buf *[PageSize]byte) (bool, error) {
	if t.device {
		return !bytes.Equal(t.bytesOf(page), zeroPage[:]), nil
	}
	n, err := unix.Pread(t.fd, buf[:], t.start+t.offsetOf(page))
	if err != nil {
		return false, fmt.Errorf("cannot read region %s: %w", t.path, err)
	}
	return !bytes.Equal(buf[:n], zeroPage[:n]), nil
}
