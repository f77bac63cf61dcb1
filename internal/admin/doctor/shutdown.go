package doctor

import (
	"os"
	"path/filepath"
	"regexp"
)

var (
	// scriptDefault skips the indented lines of the script, which are conditional.
	scriptDefault = regexp.MustCompile(`(?m)^ON_SHUTDOWN=["']?(\w*)`)
	userSetting   = regexp.MustCompile(`(?m)^\s*(?:export\s+)?ON_SHUTDOWN=["']?(\w*)`)
)

// libvirtGuestsFiles are the script of libvirt-guests, whose default differs between
// distributions, and then the files that override it.
var libvirtGuestsFiles = []struct {
	path       string
	onShutdown *regexp.Regexp
}{
	{"usr/lib/libvirt/libvirt-guests.sh", scriptDefault},
	{"usr/libexec/libvirt-guests.sh", scriptDefault},
	{"etc/sysconfig/libvirt-guests", userSetting},
	{"etc/default/libvirt-guests", userSetting},
}

// savesGuestsAtShutdown reports whether libvirt-guests is enabled in the system at root, and
// would try a managed save of each guest.
func savesGuestsAtShutdown(root string) bool {
	_, err := os.Lstat(filepath.Join(root, "etc/systemd/system/multi-user.target.wants/libvirt-guests.service"))
	if err != nil {
		return false
	}
	action := "suspend"
	for _, file := range libvirtGuestsFiles {
		text, _ := os.ReadFile(filepath.Join(root, file.path)) // each system has only some of them
		for _, setting := range file.onShutdown.FindAllSubmatch(text, -1) {
			action = string(setting[1])
		}
	}
	return action != "shutdown"
}
