package agent

import (
	"fmt"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
)

func setUpNames(self wire.Node, nodes []wire.Node) error {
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

func setUpNetwork(self wire.Node) error {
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
