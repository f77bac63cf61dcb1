package agent

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/xensock/xensock/internal/guest/wire"
)

// vifScript replaces Xen's own, which starts dozens of processes. The network
// back end waits for the status.
const vifScript = `#!/bin/sh -e
[ "$1" = online ] || exit 0
ip link set "$vif" address fe:ff:ff:ff:ff:ff master ` + bridge + ` up
exec xenstore-write "$XENBUS_PATH/hotplug-status" connected
`

// setUpDom0 does what a Xen host's init scripts would, so that xl can create guests.
func setUpDom0(s wire.Setup) error {
	for _, dir := range []string{"/etc/xen", "/run/lock", "/run/xen", "/run/xenstored", "/var/lib/xen", "/var/lib/xenstored", wire.LogDir} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	for path, content := range map[string]string{
		"/etc/xen/xl.conf": "autoballoon = \"off\"\n",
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
		{"xenstored", "--pid-file", "/run/xenstored.pid"},
		{"xen-init-dom0"},
		{"xenconsoled", "--log=guest", "--log-dir=" + wire.LogDir},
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
