package socket

import (
	"bytes"
	"io"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestAConnectionJoinsOnceTheRegionHasRoom(t *testing.T) {
	t.Parallel()
	region := RegionFile(t, 1<<20)
	other := Must(grant.OpenRegion(region))
	defer other.Close()
	taken, _, err := other.Offer(other.Identity(), int(other.Space().Free))
	Check(t, err)
	w := optional(region)
	c := echoing(t, w, w)
	failToJoin(t, c, "has no room")
	Check(t, taken.Close())
	join(t, c)
}

func TestAConnectionJoinsOnceTheFileSystemHasRoom(t *testing.T) {
	t.Parallel()
	for name, formatted := range map[string]bool{"blank": false, "formatted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tmpfs := NewTmpfs(t, 2<<20)
			region := tmpfs.SparseFile("region", 4<<20)
			if formatted {
				Check(t, Must(grant.OpenRegion(region)).Close())
			}
			tmpfs.Fill()
			w := optional(region)
			c := echoing(t, w, w)
			failToJoin(t, c, "the file system has no room")
			tmpfs.MakeRoom()
			join(t, c)
			// The rings cannot grow now.
			tmpfs.Fill()
			Check(t, ping(c, 4<<20))
		})
	}
}

func TestAConnectionWithUnreadBytesReturnsAfterDrains(t *testing.T) {
	t.Parallel()
	region := RegionFile(t, 16<<20)
	w := optional(region)
	c, far := w.pair(t)
	go pipe(far, far)
	// Left to itself, the kernel may enlarge the buffers until they hold more than fillUp writes.
	const buffer = 256 << 10
	Check(t, c.SetReadBuffer(buffer), c.SetWriteBuffer(buffer), far.SetReadBuffer(buffer), far.SetWriteBuffer(buffer))
	for range 2 {
		join(t, c)
		unread := fillUp(t, c)
		Check(t, startDrain(hang, region), drain.End(region))
		got := make([]byte, unread)
		Check(t, Second(io.ReadFull(c, got)))
		if !bytes.Equal(got, pattern(unread)) {
			t.Fatal("other bytes came back")
		}
	}
	join(t, c)
}
