package region

import (
	"os"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

// In these tests a fault shows as ErrDamaged. Under MPI it would end the process.

const noRoom = "the file system has no room"

func TestBlankRegionOpensOnceThereIsRoom(t *testing.T) {
	tmpfs := NewTmpfs(t, 1<<20)
	path := tmpfs.SparseFile("region", 4<<20)
	tmpfs.Fill()
	WantError(t, Second(This().Open(path)), shm.ErrNoSpace, noRoom, "free some space")
	WantError(t, This().Drain(path, [16]byte{}), shm.ErrNoSpace, noRoom)
	Check(t, Second(This().Inspect(path)))
	tmpfs.MakeRoom()
	Check(t, Must(This().Open(path)).Close())
}

func TestStatusIsPublishedOnceThereIsRoom(t *testing.T) {
	tmpfs := NewTmpfs(t, 1<<20)
	b := Must(This().Open(tmpfs.SparseFile("region", 4<<20)))
	defer b.Close()
	tmpfs.Fill()
	WantError(t, b.Publish([]byte("status")), shm.ErrNoSpace, noRoom)
	tmpfs.MakeRoom()
	Check(t, b.Publish([]byte("status")))
}

// A guest that formats a sparse file through a device fills only the pages that it touches.
func TestTablesWithHolesAreNotTakenForDamage(t *testing.T) {
	formatted := RegionFile(t, 4<<20)
	Check(t, Must(This().Open(formatted)).Close())
	tmpfs := NewTmpfs(t, 1<<20)
	path := tmpfs.SparseFile("region", 4<<20)
	WriteAt(t, path, 0, Must(os.ReadFile(formatted))[:shm.PageSize])
	tmpfs.Fill()
	WantError(t, Second(This().Open(path)), shm.ErrNoSpace, noRoom)
	WantError(t, Second(This().Inspect(path)), shm.ErrNoSpace, noRoom)
	WantError(t, Second(This().Observe(path)), shm.ErrNoSpace, noRoom)
}

func TestStatusReadsNoPageThatIsOnlyClaimed(t *testing.T) {
	tmpfs := NewTmpfs(t, 1<<20)
	path := tmpfs.SparseFile("region", 4<<20)
	b := Must(This().Open(path))
	defer b.Close()
	tmpfs.Fill()
	Must(b.client.Allocate(1))
	Check(t, Second(This().Observe(path)))
}
