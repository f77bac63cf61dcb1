package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

func setUpNames(self agentproto.Node, nodes []agentproto.Node) error {
	if err := unix.Sethostname([]byte(self.Name)); err != nil {
		return fmt.Errorf("setting the host name: %w", err)
	}
	var hosts strings.Builder
	hosts.WriteString("127.0.0.1 localhost\n::1 localhost\n")
	if len(nodes) == 0 {
		fmt.Fprintf(&hosts, "127.0.1.1 %s\n", self.Name)
	}
	for _, n := range nodes {
		fmt.Fprintf(&hosts, "%s %s\n%s %[2]s\n", n.IPv4.Addr(), n.Name, n.IPv6.Addr())
	}
	for path, content := range map[string]string{
		"/etc/hostname": self.Name + "\n",
		"/etc/hosts":    hosts.String(),
		// The host's name servers and directory services are out of reach.
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
	} {
		if err := replaceFile(path, content); err != nil {
			return err
		}
	}
	return nil
}

func setUpNetwork(self agentproto.Node) error {
	// Without nodad, the IPv6 address would be unusable for the first seconds.
	return configureLinks(fmt.Sprintf(`link set lo up
address add %s broadcast + dev eth0
address add %s dev eth0 nodad
link set eth0 up
`, self.IPv4, self.IPv6))
}

// configureLinks runs commands of ip, one to a line.
func configureLinks(commands string) error {
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(commands)
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("configuring the network with ip, from the iproute2 package: %w\n%s", err, out)
	}
	return nil
}

// rshPort is where agents listen, on the guests' private network. Going through
// that network, and not through the host, makes a dead guest look to mpirun as
// it would over ssh.
const rshPort = "514"

// Rsh runs a shell command in another guest as the calling user, and returns
// its exit status. Its arguments are those of ssh: a host, then words to join.
func Rsh(ctx context.Context, args []string) (int, error) {
	if !exists(agentproto.RshPath) {
		return 0, errors.New(`rsh works only inside a guest: use "xsvm run"`)
	}
	if len(args) < 2 {
		return 0, errors.New("usage: xsvm-rsh GUEST COMMAND")
	}
	if !exists("/sys/class/net/eth0") {
		return 0, errors.New("this guest has no network to reach the others by: leave out --no-network")
	}
	user, err := currentUser()
	if err != nil {
		return 0, err
	}
	dial := func() (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "tcp4", net.JoinHostPort(args[0], rshPort))
	}
	req := agentproto.Request{Args: []string{"/bin/sh", "-c", strings.Join(args[1:], " ")}, User: user}
	status, err := agentproto.Run(ctx, dial, req, agentproto.Stdio{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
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
