// Package agent is the half of vmtest that runs inside a guest, as hidden
// subcommands of xsvm.
package agent

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

// Run sets the guest up as the host directs, and then runs commands for the
// host and for other guests. It returns only on failure.
func Run() error {
	// The set-up mounts over /etc and /tmp, which must never happen to a real machine.
	if filepath.Dir(os.Args[0]) != agentproto.RunDir || os.Getppid() != 1 {
		return errors.New(`the agent is started by a guest as it boots: use "xsvm run"`)
	}
	port, err := openLine()
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	session, err := agentproto.Accept(port, func(s agentproto.Setup) error {
		if err := setUp(s); err != nil {
			return err
		}
		switch s.Role {
		case agentproto.Dom0:
			return setUpDom0(s)
		case agentproto.KVMHost:
			return setUpHost(s, tapScript)
		}
		if err := addComponents(s.Components); err != nil {
			return err
		}
		if !s.Networked() {
			return configureLinks("link set lo up\n")
		}
		if err := setUpNetwork(s.Self); err != nil {
			return err
		}
		peers, err := net.Listen("tcp4", net.JoinHostPort(s.Self.IPv4.Addr().String(), rshPort))
		if err != nil {
			return err
		}
		go func() { failed <- agentproto.Serve(peers) }()
		return nil
	})
	if err != nil {
		return fmt.Errorf("talking to the host: %w", err)
	}
	go func() { failed <- agentproto.Serve(session) }()
	return <-failed
}

// setUp does what every role needs.
func setUp(s agentproto.Setup) error {
	if err := mountAll(s.Role, s.Dir); err != nil {
		return err
	}
	if err := installTools(s.Modules); err != nil {
		return err
	}
	if err := setUpNames(s.Self, s.Nodes); err != nil {
		return err
	}
	// Commands inherit the agent's environment and directory.
	os.Clearenv()
	for _, setting := range s.Env {
		name, value, _ := strings.Cut(setting, "=")
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("environment setting %q: %w", setting, err)
		}
	}
	return os.Chdir(s.Dir)
}

// xenPorts are the consoles that a Xen guest may have besides the kernel's. The
// last one that it has is the agent's.
var xenPorts = []string{"/dev/hvc1", "/dev/hvc2"}

func portable() bool { return exists(agentproto.PortableMark) }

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
	// stream does not mind the kernel's messages on it.
	var consoles []string
	if exists("/dev/xen") {
		consoles = []string{"/dev/hvc0"}
	}
	stream := agentproto.NewResumable()
	go func() {
		for ; ; time.Sleep(50 * time.Millisecond) {
			if port, err := openPort(consoles...); err == nil {
				stream.Carry(port)
			} else {
				fmt.Fprintln(os.Stderr, "xsvm:", err)
			}
		}
	}()
	return stream, nil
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
