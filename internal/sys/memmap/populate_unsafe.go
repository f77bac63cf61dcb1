package memmap

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Populate has the kernel take the faults that the first writes to a mapping would take,
// and changes no byte. Where a write would raise SIGBUS, it returns EFAULT.
func Populate(mem []byte) error {
	err := unix.Madvise(mem, unix.MADV_POPULATE_WRITE)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.14, or not on a boundary of the kernel's pages
		return touchPages(mem)
	}
	return err
}

// PopulateReadOnly is Populate for reads. It does nothing where the kernel cannot do it.
func PopulateReadOnly(mem []byte) error {
	err := unix.Madvise(mem, unix.MADV_POPULATE_READ)
	if errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// touchPages has the kernel add zero, atomically, to one word of each page.
func touchPages(mem []byte) error {
	const (
		wakeOpPrivate = 5 | 128 // FUTEX_WAKE_OP_PRIVATE
		addZero       = 1 << 28 // FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)
	)
	pageSize := uintptr(os.Getpagesize())
	for at := 0; at < len(mem); {
		word := unsafe.Pointer(&mem[at])
		_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(word), wakeOpPrivate, 0, 0, uintptr(word), addZero)
		if errno != 0 {
			return errno
		}
		at += int(pageSize - uintptr(word)%pageSize)
	}
	return nil
}
