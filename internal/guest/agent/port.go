package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
)

// xenPorts are the consoles that a Xen guest may have besides the kernel's. The
// last one that it has is the agent's.
var xenPorts = []string{"/dev/hvc1", "/dev/hvc2"}

func portable() bool { return exists(wire.PortableMark) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// openLine returns the stream to the host. A portable guest's port may end whenever
// the guest moves, and is then opened again.
func openLine() (io.ReadWriteCloser, error) {
	if !portable() {
		return openPort(xenPorts...)
	}
	// Only a Xen guest's first console is sure to be there after a restore. The
	// relay does not mind the kernel's messages on it.
	var consoles []string
	if exists("/dev/xen") {
		consoles = []string{"/dev/hvc0"}
	}
	relay := wire.NewRelay()
	go func() {
		for ; ; time.Sleep(50 * time.Millisecond) {
			if port, err := openPort(consoles...); err == nil {
				relay.Carry(port)
			} else {
				fmt.Fprintln(os.Stderr, "xsvm:", err)
			}
		}
	}()
	return relay, nil
}

// openPort opens the line to the host, which appears a moment after its driver
// is loaded: the only virtio serial port, or else a Xen console.
func openPort(consoles ...string) (*os.File, error) {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if ports, _ := filepath.Glob("/dev/vport*"); len(ports) > 0 {
			return os.OpenFile(ports[0], os.O_RDWR, 0)
		}
		for _, path := range slices.Backward(consoles) {
			// The node is there even when no console is behind it.
			if port, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0); err == nil {
				return port, makeRaw(port)
			}
		}
	}
	return nil, errors.New("no port to the host appeared: the kernel needs virtio_console, or in a Xen guest CONFIG_HVC_XEN_FRONTEND")
}

// makeRaw stops a terminal from echoing and translating bytes.
func makeRaw(terminal *os.File) error {
	raw := unix.Termios{Cflag: unix.CS8 | unix.CREAD | unix.CLOCAL | unix.B38400}
	raw.Cc[unix.VMIN] = 1
	if err := unix.IoctlSetTermios(int(terminal.Fd()), unix.TCSETS, &raw); err != nil {
		return fmt.Errorf("making %s raw: %w", terminal.Name(), err)
	}
	return nil
}
