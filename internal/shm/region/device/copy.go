package device

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/layout"
)

// A host unplugs a device as soon as no process has a slot in its region. Linux may then take
// the mapping away, and a load would end an MPI rank with SIGBUS. So a process that has no slot
// yet lets the kernel read for it, which turns that fault into an error.

// Copy fills buf from the start of the region, and cannot fault. It may see half of a word
// that is being written. It fills no hole in a sparse file.
func (f *File) Copy(buf []byte) error {
	var err error
	if f.isDevice() {
		err = copyInKernel(buf, f.mem[:len(buf)])
	} else {
		_, err = unix.Pread(f.fd, buf, f.start)
	}
	switch {
	case errors.Is(err, unix.EFAULT):
		return fmt.Errorf("%w: region %s has just been unplugged (end a drain with xsctl resume)", shm.ErrAbsent, f.path)
	case err != nil:
		return advice.Explain(fmt.Errorf("cannot read region %s: %w", f.path, err))
	}
	return nil
}

// MeasureCopies is Measure for a process that has no slot in the region. It is good enough to
// tell uncached memory, but its speeds include the system calls.
func (f *File) MeasureCopies() shm.Memory {
	const end = layout.ProcessesAt * layout.WordSize
	buf := make([]byte, timedBytes)
	m := shm.Memory{Path: f.path, Mapping: f.Mapping}
	p, err := openPipe()
	if err != nil {
		return m // Memory that was not timed does not count as slow.
	}
	defer p.close()
	m.Speed, m.Ordinary = bestSpeeds(f.mem[end-timedBytes:end], func(mem []byte) time.Duration {
		began := time.Now()
		_ = p.copy(buf, mem) // The next look finds that the device has gone.
		return time.Since(began)
	})
	return m
}

func copyInKernel(to, from []byte) error {
	p, err := openPipe()
	if err != nil {
		return err
	}
	defer p.close()
	return p.copy(to, from)
}

// A pipe is the way to have the kernel read a mapping. process_vm_readv refuses a device's.
type pipe struct{ reader, writer int }

func openPipe() (pipe, error) {
	var fds [2]int
	err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK)
	return pipe{reader: fds[0], writer: fds[1]}, err
}

func (p pipe) close() {
	unix.Close(p.reader)
	unix.Close(p.writer)
}

// copy moves a page at a time, which any pipe takes and gives back whole.
func (p pipe) copy(to, from []byte) error {
	for page := range slices.Chunk(from, shm.PageSize) {
		if _, err := unix.Write(p.writer, page); err != nil {
			return err
		}
		if _, err := unix.Read(p.reader, to[:len(page)]); err != nil {
			return err
		}
		to = to[len(page):]
	}
	return nil
}
