package region

import (
	"errors"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/machine"
)

// ErrSplitAtomics is why a guest writes nothing to its regions.
var ErrSplitAtomics = errors.New("this guest is emulated on one thread, so its atomic instructions could corrupt a region (start QEMU with -accel tcg,thread=multi, and with -smp 1,maxcpus=2 or more CPUs)")

// CheckAtomics returns an error unless this machine may write to a region that it maps in
// the given way. A plain file is always fit, because one kernel runs all its users.
func CheckAtomics(mapping shm.Mapping) error {
	if mapping == shm.MappedFile {
		return nil
	}
	split, err := machine.SplitsAtomics()
	if split {
		return ErrSplitAtomics
	}
	return err
}
