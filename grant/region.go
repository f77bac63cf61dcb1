package grant

import (
	"io/fs"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region"
	"github.com/xensock/xensock/internal/shm/region/device"
)

// OpenRegion returns the back end for peers that map the same memory: a plain
// file, a PCI resource in sysfs, or a DAX device. An empty path stands for this
// guest's first region; the error wraps [ErrAbsent] if it has no device to spare.
// A region opens however slow its memory is: see [MemoryOf].
//
// Memory that is all zeros is formatted, except a DAX device's: that is made with a
// region in it, so the error wraps [ErrLost]. Memory that holds anything other
// than a region is never written.
//
// Whoever is the last to close a page clears it, within that call. So close pages
// where no sender or receiver has to wait for it.
//
// If the guest is reclaimed while it lives, Offer and Map fail from then on with
// an error that wraps [ErrDamaged]. While it is drained, the region does not open:
// see [DrainRegion].
func OpenRegion(path string) (Backend, error) {
	b, err := region.This().Open(path)
	if err != nil {
		return nil, err
	}
	return b, nil
}

// OpenRegions is [OpenRegion], but an empty path stands for every region of this
// guest that the process may open, up to 16. The first is the one that
// OpenRegion gives. There may be both back ends and an error about others.
//
// Unless share is zero, it is the most bytes that the process may have on offer
// in each region.
func OpenRegions(path string, share int64) ([]Backend, error) {
	drivers, err := region.This().OpenAll(path, region.Share{Bytes: share, Cure: "give OpenRegions a larger share"})
	var all []Backend
	for _, d := range drivers {
		all = append(all, d)
	}
	return all, err
}

// RegionDevices lists this guest's devices that may hold a region, in the order
// in which they are tried. It opens none of them.
func RegionDevices() []string {
	devices, _ := device.System.List() // OpenRegion says why there are none.
	return devices
}

// A Mapping is a string that names the way by which a process reaches a region's memory.
type Mapping = shm.Mapping

// The mappings. Whether the hypervisor caches the last two shows only in their speed.
const (
	MappedFile   = shm.MappedFile   // "file": a plain file, which is cached
	MappedDAX    = shm.MappedDAX    // "dax": device DAX, which is cached
	MappedDevMem = shm.MappedDevMem // "devmem": ivshmem through /dev/mem, asked for as write-back
	MappedSysfs  = shm.MappedSysfs  // "sysfs": ivshmem through resource2, asked for as uncached
)

// Memory describes one process's mapping of a region.
//
//	Path            string
//	Mapping         Mapping
//	Speed, Ordinary int64
//	Check() error // says, with the cure, if the memory is too slow to beat TCP
//
// Speed is the bytes a second at which it was read, a word at a time, and Ordinary the
// same for the process's own memory. They show whether it is cached, and are no
// benchmark. Both are zero if it was not timed.
type Memory = shm.Memory

// MemoryOf describes the memory of a region back end, as it was when opened. For
// any other back end it returns the zero Memory, which passes Check.
func MemoryOf(b Backend) Memory {
	if d, ok := b.(shm.Driver); ok {
		return d.Memory()
	}
	return Memory{}
}

// A Device is a string that names the kind of virtual hardware that gives a guest a region.
//
//	FileType() Device // what [RegionStatus] says of a file that was made for it
type Device = device.Type

// The devices. A region file is made either for Ivshmem or for the other two, whose
// files are the same: [RegionStatus] says Pmem for both.
const (
	Ivshmem = device.Ivshmem // "ivshmem": QEMU's ivshmem-plain
	Pmem    = device.Pmem    // "pmem": QEMU's virtio-pmem-pci, as device DAX
	NVDIMM  = device.NVDIMM  // "nvdimm": QEMU's nvdimm, as device DAX
)

// ParseDevice returns the device of that name, in any case and with any space around
// it. It also takes QEMU's names, such as "virtio-pmem" and "ivshmem-plain".
func ParseDevice(name string) (Device, error) { return device.ParseType(name) }

// CreateRegion makes path a region of size bytes, and reports false if it was
// one already. A new file gets exactly the given mode. An existing file keeps
// its own, and is written only if it is empty, or all zeros and of that size.
//
// All of the file's memory is allocated, since a guest cannot do that for
// itself, and QEMU dies if it touches a page that the host cannot supply.
func CreateRegion(path string, size int64, mode fs.FileMode) (created bool, err error) {
	return region.Create(Ivshmem, path, size, mode)
}

// CreateRegionFor is [CreateRegion] for any device. The size is the file's, and so
// the one to give QEMU. For [Pmem] and [NVDIMM] it is at least 4 MiB, of which the
// first 2 MiB make a stock guest kernel present the rest as /dev/daxN.M.
func CreateRegionFor(device Device, path string, size int64, mode fs.FileMode) (created bool, err error) {
	return region.Create(device, path, size, mode)
}

// RegionStatus describes a region. While the region is in use, its figures come
// from slightly different moments.
//
//	Path      string
//	Formatted bool            // false until a blank region is first used
//	ID        [16]byte        // the Scope of those who use it
//	Device    Device          // that it was made for
//	Size      int64           // in bytes, as it was created: with the allocator's tables
//	Space     Space
//	Memory    Memory          // as the caller has mapped it
//	Guests    []GuestStatus   // by domain ID
//	Processes []ProcessStatus // that have it open and are not known to be dead
//	Drained   bool            // is about the caller's guest, which need not be among Guests
//	Drains(vm [16]byte) bool  // whether a UUID is drained, even if it never used the region
type RegionStatus = region.Status

// ProcessStatus describes one user of a region.
//
//	Slot   int      // tells it from the others
//	Domain DomainID
//	Held   int64    // bytes that it has offered or mapped
//	Card   []byte   // what it says of itself and its links, for xsctl, or nil
type ProcessStatus = region.ProcessStatus

// GuestStatus describes one kernel that has used a region.
//
//	Domain    DomainID
//	Name      string   // its host name, as the guest wrote it: not fit to print unquoted
//	UUID      [16]byte // zero if unknown
//	BootID    [16]byte // zero if unknown
//	Self      bool     // it is the caller's own kernel
//	Processes int      // that have the region open and are not known to be dead
//	Held      int64    // bytes that it has offered or mapped
//	Drained   bool     // see DrainRegion
type GuestStatus = region.GuestStatus

// InspectRegion describes the region at path, which is as for [OpenRegion]. If
// it may write, it first clears and frees the pages of processes that this kernel
// can prove dead. It keeps no slot, and leaves a blank region blank.
func InspectRegion(path string) (RegionStatus, error) { return region.This().Inspect(path) }

// ObserveRegion is [InspectRegion] without any write, so it is safe in a guest
// that is being migrated. The pages of dead processes still count as held. For
// memory that holds something else, the error wraps [ErrAbsent].
func ObserveRegion(path string) (RegionStatus, error) { return region.This().Observe(path) }

// ReclaimGuest frees the slot and the pages of a guest that [InspectRegion] has
// listed, and returns the bytes that became free: those that no other guest
// holds too. It clears those first, and ends the guest's drain. The caller vouches
// that the guest is dead or has left this host, and is not just paused.
func ReclaimGuest(path string, dead GuestStatus) (freed int64, err error) {
	return region.This().Reclaim(path, dead)
}

// ScrubRegion clears the free pages of the region at path, which is as for
// [OpenRegion], and returns the size of those that held data. Earlier releases freed
// pages without clearing them, and still do so in a region that they share with this one.
//
// It is safe while the region is in use. It leaves alone every page that a process
// holds, unless this kernel can prove that process dead. While the caller's guest is
// drained, the error wraps [ErrDrained].
func ScrubRegion(path string) (cleared int64, err error) { return region.This().Scrub(path) }

// DrainRegion asks the guest with the given UUID, or the caller's own if that is
// zero, to stop using the region at path. From then on [OpenRegion] and
// [Standing] give [ErrDrained] there. [InspectRegion] shows when all its
// processes have let go.
//
// A guest in which no process of the region could read the UUID cannot tell who
// is meant, and obeys the drain of any UUID. Up to 64 guests can be drained at once.
func DrainRegion(path string, vm [16]byte) error { return region.This().Drain(path, vm) }

// ResumeRegion undoes [DrainRegion], whether the guest was drained from within or
// by its UUID. It is no error if it was not.
func ResumeRegion(path string, vm [16]byte) error { return region.This().Resume(path, vm) }
