// Package modex defines the address record that each process of a job
// publishes, and that its peers read to find out whether and how to reach it.
// Where no MPI library carries the records, a [Meeting] does.
//
// A packed record is not trusted: [Unpack] checks every length. It does hold a
// secret, so whatever carries records must be private to the job. A Meeting
// trusts those who prove the job's key, and nobody else.
package modex

import (
	"fmt"
	"net/netip"
	"slices"
)

// Version is the version of the records that this release writes.
const Version = 1

// A Process names one rank of one job.
type Process struct {
	Job, Rank uint32
}

// An ID names a kernel or a region. The zero ID means that there is none.
type ID [16]byte

// Same reports whether both IDs name something, and the same thing.
func (id ID) Same(other ID) bool { return id == other && id != ID{} }

// A Secret lets a caller prove that it has read a process's record.
type Secret [32]byte

// NoDomain is the Domain of a process whose guest has no domain ID.
const NoDomain = 1<<32 - 1

// A Wait says which shared memory a process lacks for now, as during a drain. The guest may
// get it on another host, so a Wait names no region and no host.
type Wait uint8

// The waits. Any other value is from a later release, and counts as NoWait.
const (
	NoWait Wait = iota
	// WaitsForRegion means that the guest is drained, or that its region cannot be opened yet.
	WaitsForRegion
	// MayWaitForRegion means that a QEMU guest has no device for a region, and cannot tell
	// whether a drain has unplugged one.
	MayWaitForRegion
	// WaitsForXen means that a Xen guest is drained.
	WaitsForXen
)

// A Record describes one process. Nothing in it proves that two processes can
// share memory: domain IDs repeat across hosts, and clones share everything.
type Record struct {
	Process Process
	// Domain is the guest's domain ID, or NoDomain.
	Domain uint32
	// Guest is the boot ID of the guest's kernel.
	Guest ID
	// Kernel names the processes with which this one can share private memory.
	Kernel ID
	// Region is the first region that the process has open.
	Region ID
	// Regions are all of them, up to 16. Releases that know only Region leave it empty.
	Regions []ID
	Secret  Secret
	// Host is the guest's host name, and Hypervisor what it runs on.
	Host, Hypervisor string
	// HostID is what an administrator calls the Xen host, if anything: a Xen guest
	// cannot find out by itself which one it is on.
	HostID string
	// Wait is the shared memory that the process may get later.
	Wait Wait
	// Addrs are the IPv4 and IPv6 addresses at which the process listens.
	Addrs []netip.AddrPort
	// Mailbox, unless empty, tells neighbours where they may leave their first messages.
	Mailbox []byte
}

// Name is what messages to people call the process.
func (r Record) Name() string { return fmt.Sprintf("rank %d on %s", r.Process.Rank, r.Host) }

// NameBeside is Name, with the job if other is in a different one. The job is
// written in two halves, as Open MPI writes it.
func (r Record) NameBeside(other Record) string {
	if job := r.Process.Job; job != other.Process.Job {
		return fmt.Sprintf("rank %d of job [%d,%d] on %s", r.Process.Rank, job>>16, job&0xffff, r.Host)
	}
	return r.Name()
}

// Neighbour reports whether the two records promise shared memory. Both
// processes get the same answer.
func (r Record) Neighbour(other Record) bool {
	// One record's Region is not compared with the other's Regions. A release that knows
	// only Region could not make that comparison, and both must get the same answer.
	inCommon := slices.ContainsFunc(r.Regions, func(id ID) bool { return slices.ContainsFunc(other.Regions, id.Same) })
	return r.Kernel.Same(other.Kernel) || r.Region.Same(other.Region) || inCommon || r.HostID != "" && r.HostID == other.HostID
}

// MayBecomeNeighbour reports whether one of the two processes waits for a kind of shared
// memory that the other has, or waits for too. Both processes get the same answer.
func (r Record) MayBecomeNeighbour(other Record) bool {
	return r.waitsToJoin(other) || other.waitsToJoin(r)
}

func (r Record) waitsToJoin(other Record) bool {
	hasRegion := other.Region != ID{}
	switch r.Wait {
	case WaitsForRegion:
		return hasRegion || other.Wait == WaitsForRegion || other.Wait == MayWaitForRegion
	case MayWaitForRegion:
		// Two guests that both have no device are most likely not meant to have one.
		return hasRegion
	case WaitsForXen:
		return other.HostID != ""
	}
	return false
}
