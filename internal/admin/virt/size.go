package virt

import (
	"fmt"
	"math/bits"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
)

const (
	// DefaultSize is the least that attach chooses by itself.
	DefaultSize = 64 << 20
	// MaxSize is the most that a region can have.
	MaxSize = 64 << 30
)

// SizeFor returns the size of a region for a job with a rank on each CPU of some guests. Every
// pair of ranks in different guests gets the smallest rings, and each rank gets large ones to its
// busiest peers. That is doubled, to leave room for rings that are being replaced, and for the
// windows and buffers of one-sided calls and collectives.
func SizeFor(cpus []int) int64 {
	const (
		smallRing = 20 << 10 // with its control page
		largeRing = 256 << 10
		busyPeers = 8
	)
	if len(cpus) == 1 { // its peers are yet to come
		cpus = []int{cpus[0], cpus[0]}
	}
	var ranks, need int64
	for _, n := range cpus {
		ranks += int64(n)
	}
	for _, n := range cpus {
		peers := ranks - int64(n)
		need += int64(n) * (peers*smallRing + min(peers, busyPeers)*largeRing)
	}
	return min(nextPowerOfTwo(max(2*need, DefaultSize)), MaxSize)
}

func sizeForDomains(domains []*domain) int64 {
	var cpus []int
	for _, d := range domains {
		cpus = append(cpus, cpusOf(d.current()))
	}
	return SizeFor(cpus)
}

// cpusOf counts the CPUs that a guest has, and not those that it has room for.
func cpusOf(def *libvirtxml.Domain) int {
	switch {
	case def.VCPU == nil:
		return 1
	case def.VCPU.Current > 0:
		return int(def.VCPU.Current)
	}
	return int(def.VCPU.Value)
}

func nextPowerOfTwo(size int64) int64 { return 1 << bits.Len64(uint64(size-1)) }

// ResizeCommand returns the command that gives a region another size.
func (r Region) ResizeCommand(size int64) string {
	return fmt.Sprintf("xsctl resize --group %s --size %dM", r.Group, size>>20)
}

// checkSize refuses the sizes that creating the file would, so that a dry run refuses them
// too.
func checkSize(device grant.Device, size int64) error {
	least := int64(1 << 20)
	if isMemory(device) {
		least = 4 << 20
	}
	if size > MaxSize {
		return fmt.Errorf("a region cannot have %s: the most is %s", bytesize.Format(size), bytesize.Format(MaxSize))
	}
	if next := max(least, nextPowerOfTwo(size)); next != size {
		return fmt.Errorf("a region cannot have %s: %s needs a power of two from %s, and the next is %s",
			bytesize.Format(size), device, bytesize.Format(least), bytesize.Format(next))
	}
	return nil
}
