package doctor

import (
	"os"
	"path/filepath"
	"regexp"
)

// libvirtGuestsFiles are the script of libvirt-guests, whose default differs between
// distributions, and then the files that override it.
var libvirtGuestsFiles = []string{
	"usr/lib/libvirt/libvirt-guests.sh", "usr/libexec/libvirt-guests.sh",
	"etc/sysconfig/libvirt-guests", "etc/default/libvirt-guests",
}

var onShutdown = regexp.MustCompile(`(?m)^ON_SHUTDOWN=["']?(\w*)`)

// savesGuestsAtShutdown reports whether libvirt-guests is enabled in the system at root, and
// would try a managed save of each guest.
func savesGuestsAtShutdown(root string) bool {
	_, err := os.Lstat(filepath.Join(root, "etc/systemd/system/multi-user.target.wants/libvirt-guests.service"))
	if err != nil {
		return false
	}
	action := "suspend"
	for _, name := range libvirtGuestsFiles {
		text, _ := os.ReadFile(filepath.Join(root, name)) // each system has only some of them
		for _, setting := range onShutdown.FindAllSubmatch(text, -1) {
			action = string(setting[1])
		}
	}
	return action != "shutdown"
}
