package device

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/daxinfo"
	"github.com/xensock/xensock/internal/sys/memmap"
)

// A Part is a range of a region in a mapping of its own, which outlasts the File.
type Part struct {
	Bytes []byte
	// Mapping contains Bytes, and is for unix.Munmap. On a DAX device it consists of whole blocks of 2 MiB.
	Mapping []byte
}

// MapPart maps whole pages of a writable region once more, in the way that the region itself is mapped.
func (f *File) MapPart(offset int64, size int) (Part, error) {
	first, end := offset, offset+int64(size)
	fd, base := f.fd, f.start
	switch f.Mapping {
	case shm.MappedDAX:
		const block = daxinfo.Preamble
		first = first / block * block
		end = (end + block - 1) / block * block
	case shm.MappedDevMem:
		devMem, err := unix.Open(devMemPath, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return Part{}, advice.Explain(fmt.Errorf("cannot open %s for region %s: %w", devMemPath, f.path, err))
		}
		defer unix.Close(devMem)
		fd, base = devMem, f.address
	}
	mem, err := memmap.Shared(fd, base+first, int(end-first), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return Part{}, f.mapError(end-first, err)
	}
	return Part{Bytes: mem[offset-first:][:size:size], Mapping: mem}, nil
}
