// Package agent is the half of vmtest that runs inside a guest, as hidden
// subcommands of xsvm.
package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/xensock/xensock/internal/guest/wire"
)

// Run sets the guest up as the host directs, and then runs commands for the
// host and for other guests. It returns only on failure.
func Run() error {
	// The set-up mounts over /etc and /tmp, which must never happen to a real machine.
	if filepath.Dir(os.Args[0]) != wire.RunDir || os.Getppid() != 1 {
		return errors.New(`the agent is started by a guest as it boots: use "xsvm run"`)
	}
	port, err := openLine()
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	session, err := wire.Accept(port, func(s wire.Setup) error {
		if err := setUp(s); err != nil {
			return err
		}
		switch s.Role {
		case wire.Dom0:
			return setUpDom0(s)
		case wire.KVMHost:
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
		go func() { failed <- wire.Serve(peers) }()
		return nil
	})
	if err != nil {
		return fmt.Errorf("talking to the host: %w", err)
	}
	go func() { failed <- wire.Serve(session) }()
	return <-failed
}

// setUp does what every role needs.
func setUp(s wire.Setup) error {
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
