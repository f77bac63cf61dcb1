package memmap

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestPopulateFailsWhereAWriteWouldFault(t *testing.T) {
	const size = 256 << 10
	for name, populate := range map[string]func([]byte) error{"this kernel": Populate, "an old kernel": touchPages} {
		t.Run(name, func(t *testing.T) {
			tmpfs := NewTmpfs(t, 1<<20)
			file := Must(os.OpenFile(tmpfs.SparseFile("file", size), os.O_RDWR, 0))
			defer file.Close()
			mem := Must(Shared(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE))
			defer func() { Check(t, unix.Munmap(mem)) }()
			copy(mem, "kept")
			tmpfs.Fill()
			if err := populate(mem); !errors.Is(err, unix.EFAULT) {
				t.Errorf("on a full file system: %v", err)
			}
			tmpfs.MakeRoom()
			Check(t, populate(mem))
			tmpfs.Fill()
			if string(bytes.TrimRight(mem, "\x00")) != "kept" {
				t.Error("the bytes have changed")
			}
			clear(mem)
		})
	}
}
