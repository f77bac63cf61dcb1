package region

import (
	"bytes"
	"os"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	. "github.com/xensock/xensock/internal/testkit"
)

// Two hosts that run the same job give the same numbers to their processes and pages.
func TestReleaseStopsInAnotherRegion(t *testing.T) {
	const size = 16 * shm.PageSize
	offer := func(b *Backend) shm.Pages {
		pages, _, err := b.Offer(b.Identity(), size)
		Check(t, err)
		copy(pages.Bytes(), bytes.Repeat([]byte{0xee}, size))
		return pages
	}
	otherPath := RegionFile(t, 1<<20)
	other := Must(This().Open(otherPath))
	defer other.Close()
	offer(other)
	contents := Must(os.ReadFile(otherPath))

	v := &victim{t: t}
	v.run(RegionFile(t, 1<<20), func() { copy(v.file.Bytes(), contents) }, func(*watchedFile) {
		b := v.attach(This())
		defer b.Close()
		pages := offer(b)
		v.at = v.step + 5
		err := pages.Close()
		left := bytes.Count(pages.Bytes(), []byte{0xee})
		if err == nil || left < size-shm.PageSize {
			t.Errorf("%d of the other region's %d bytes are left; Close gives %v", left, size, err)
		}
	})
}
