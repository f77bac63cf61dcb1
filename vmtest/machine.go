package vmtest

import (
	"context"
	"io"
	"strings"
	"sync"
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
type lifetime struct {
	gone     context.Context // ends with markGone, which may be called more than once
	markGone context.CancelFunc
}

func newLifetime() (l lifetime) {
	l.gone, l.markGone = context.WithCancel(context.Background())
	return l
}

func (l lifetime) alive() bool { return l.gone.Err() == nil }

// consoleLimit bounds the memory that a guest's chatter can take.
const consoleLimit = 256 << 10

// A console keeps the end of what is written to it.
type console struct {
	mu   sync.Mutex
	text []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, p...)
	c.text = c.text[max(0, len(c.text)-consoleLimit):]
	return len(p), nil
}

func (c *console) replace(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = []byte(text)
}

func (c *console) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.ReplaceAll(string(c.text), "\r", "")
}
