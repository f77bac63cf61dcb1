package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/guest/wire"
)

// rshPort is where agents listen, on the guests' private network. Going through
// that network, and not through the host, makes a dead guest look to mpirun as
// it would over ssh.
const rshPort = "514"

// Rsh runs a shell command in another guest as the calling user, and returns
// its exit status. Its arguments are those of ssh: a host, then words to join.
func Rsh(ctx context.Context, args []string) (int, error) {
	if _, err := os.Stat(wire.RshPath); err != nil {
		return 0, errors.New(`rsh works only inside a guest: use "xsvm run"`)
	}
	if len(args) < 2 {
		return 0, errors.New("usage: xsvm-rsh GUEST COMMAND")
	}
	if _, err := os.Stat("/sys/class/net/eth0"); err != nil {
		return 0, errors.New("this guest has no network to reach the others by: leave out --no-network")
	}
	user, err := currentUser()
	if err != nil {
		return 0, err
	}
	dial := func() (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "tcp4", net.JoinHostPort(args[0], rshPort))
	}
	req := wire.Request{Args: []string{"/bin/sh", "-c", strings.Join(args[1:], " ")}, User: user}
	status, err := wire.Run(ctx, dial, req, wire.Stdio{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return 0, fmt.Errorf("there is no guest called %s: /etc/hosts lists them, and --guests adds more", dns.Name)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", args[0], err)
	}
	return status, nil
}

func currentUser() (*syscall.Credential, error) {
	groups, err := os.Getgroups()
	if err != nil {
		return nil, err
	}
	user := &syscall.Credential{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}
	for _, g := range groups {
		user.Groups = append(user.Groups, uint32(g))
	}
	return user, nil
}
