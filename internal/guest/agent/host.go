package agent

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

// bridge joins a host's guests to each other, and to the other hosts.
const bridge = "br0"

// tapScript is what the QEMU of a KVM guest runs for its network interface.
const tapScript = `#!/bin/sh
exec ip link set "$1" master ` + bridge + ` up
`

// setUpHost prepares the files and the network that a simulated host gives to its
// guests. plugScript connects one guest to the bridge.
func setUpHost(s agentproto.Setup, plugScript string) error {
	// These binds are not recursive, so guests see none of the host's own mounts.
	for target, source := range map[string]string{agentproto.RootExport: "/", agentproto.WorkExport: s.Dir} {
		if err := mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	if err := os.WriteFile(agentproto.VIFScript, []byte(plugScript), 0o755); err != nil {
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

// vifScript replaces Xen's own, which starts dozens of processes. The network
// back end waits for the status.
const vifScript = `#!/bin/sh -e
[ "$1" = online ] || exit 0
ip link set "$vif" address fe:ff:ff:ff:ff:ff master ` + bridge + ` up
exec xenstore-write "$XENBUS_PATH/hotplug-status" connected
`

// oxenstoredConfig has the quotas that Xen ships.
const oxenstoredConfig = `quota-activate = true
quota-maxentity = 1000
quota-maxsize = 2048
quota-maxwatch = 100
xenstored-kva = /proc/xen/xsd_kva
xenstored-port = /proc/xen/xsd_port
`

// setUpDom0 does what a Xen host's init scripts would, so that xl can create guests.
func setUpDom0(s agentproto.Setup) error {
	if err := makeDirs("/etc/xen", "/run/lock", "/run/xen", "/run/xenstored", "/var/lib/xen", "/var/lib/xenstored", agentproto.LogDir); err != nil {
		return err
	}
	for path, content := range map[string]string{
		"/etc/xen/xl.conf":         "autoballoon = \"off\"\n",
		"/etc/xen/oxenstored.conf": oxenstoredConfig,
		// When its socket is full, QEMU keeps the rest of a guest's console
		// output until the guest writes more, which it may never do.
		"/proc/sys/net/core/wmem_default": "67108864",
	} {
		if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
			return err
		}
	}
	if err := mount("xenfs", "/proc/xen", "xenfs", 0, ""); err != nil {
		return err
	}
	if err := setUpHost(s, vifScript); err != nil {
		return err
	}
	for _, args := range [][]string{
		{string(s.Xenstored), "--pid-file", "/run/xenstored.pid"},
		{"xen-init-dom0"},
		{"xenconsoled", "--log=guest", "--log-dir=" + agentproto.LogDir},
	} {
		// A daemon could hold a pipe open for ever, so these write to the console.
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
	}
	return nil
}
