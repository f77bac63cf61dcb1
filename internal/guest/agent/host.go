package agent

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
)

// bridge joins a host's guests to each other, and to the other hosts.
const bridge = "br0"

// tapScript is what the QEMU of a KVM guest runs for its network interface.
const tapScript = `#!/bin/sh
exec ip link set "$1" master ` + bridge + ` up
`

// setUpHost prepares the files and the network that a simulated host gives to its
// guests. plugScript connects one guest to the bridge.
func setUpHost(s wire.Setup, plugScript string) error {
	// These binds are not recursive, so guests see none of the host's own mounts.
	for target, source := range map[string]string{wire.RootExport: "/", wire.WorkExport: s.Dir} {
		if err := mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	if err := os.WriteFile(wire.VIFScript, []byte(plugScript), 0o755); err != nil {
		return err
	}
	// The host takes no address, so it sends the guests nothing.
	links := "link set lo up\n"
	if s.Networked() {
		links += `link add ` + bridge + ` up type bridge mcast_snooping 0
link set eth0 master ` + bridge + ` up
`
	}
	return configureLinks(links)
}
