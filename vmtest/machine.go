package vmtest

import (
	"context"
	"io"
)

// A machine is one run of a guest, from power on to power off: a QEMU process,
// here or in an emulated host, or a Xen domain.
type machine interface {
	// powerOn returns the line to the agent, which ends when the machine does.
	// Even if it fails, the machine needs killing.
	powerOn(ctx context.Context) (io.ReadWriteCloser, error)
	pause() error
	resume() error
	// kill returns once the machine is gone and its guest's console complete.
	// It may be called at any time, and more than once.
	kill()
	// alive is true from before powerOn until the machine is gone.
	alive() bool
}

// A lifetime is the part of a machine that says whether it is gone.
type lifetime struct{ gone chan struct{} }

func newLifetime() lifetime { return lifetime{gone: make(chan struct{})} }

func (l lifetime) alive() bool {
	select {
	case <-l.gone:
		return false
	default:
		return true
	}
}
