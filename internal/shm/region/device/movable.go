package device

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/environ"
)

// MovableVariable names the environment variable that, set to 1, makes a process treat
// every region as it treats a DAX device. It is for ivshmem with master=on, which QEMU
// migrates, and which a guest cannot tell from the ivshmem that QEMU refuses to migrate.
const MovableVariable = "XENSOCK_MOVABLE"

// SaysMovable reports whether MovableVariable is on.
var SaysMovable = sync.OnceValue(func() bool { return meansMovable(environ.Get(MovableVariable)) })

// meansMovable takes a word that it does not know for a yes, because a wrong yes costs only speed.
func meansMovable(value string) bool {
	on, err := typed.Bool(value)
	return typed.Word(value) != "" && (on || err != nil)
}

// CheckStaysPut returns an error if other pages could take the place of a region's while this guest
// runs. Rings notice that by their checksums, but plain loads and stores cannot.
func (d Finder) CheckStaysPut(m shm.Memory) error {
	const harm = "a migration could replace the pages of region %s unnoticed"
	if SaysMovable() {
		return fmt.Errorf(harm+", as %s=1 says (unset it, and give the guest an ivshmem device without master=on)", m.Path, MovableVariable)
	}
	if m.Mapping != shm.MappedDAX {
		return nil
	}
	var s sysfs
	// The size will do, as a user who may not open the device can see it, and any ivshmem device holds QEMU back.
	for _, dir := range s.pciDevicesOf(d.PCI, ivshmemID) {
		info, err := os.Stat(filepath.Join(dir, "resource2"))
		if err == nil && info.Size() == InterlockSize {
			return nil
		}
	}
	if s.exhausted != nil {
		return s.exhausted
	}
	if d.daxHardware(&s) == NVDIMM {
		return fmt.Errorf(harm+", because a guest cannot tell whether its NVDIMM is guarded against that (use --device pmem where host and guest have it)", m.Path)
	}
	return fmt.Errorf(harm+", because this guest has virtio-pmem without an interlock (add the region with xsctl attach, which adds one)", m.Path)
}
