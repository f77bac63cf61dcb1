package doctor

import (
	"testing"

	"github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestSavingGuestsAtShutdownIsNoticed(t *testing.T) {
	root := t.TempDir()
	for _, step := range []struct {
		file, text string
		saves      bool
	}{
		{"usr/libexec/libvirt-guests.sh", "ON_SHUTDOWN=\"suspend\"\n        ON_SHUTDOWN=\"shutdown\"", false},
		{"etc/systemd/system/multi-user.target.wants/libvirt-guests.service", "", true},
		{"etc/sysconfig/libvirt-guests", "#ON_SHUTDOWN=shutdown", true},
		{"etc/sysconfig/libvirt-guests", "ON_SHUTDOWN='shutdown'", false},
		{"etc/default/libvirt-guests", "  export ON_SHUTDOWN=suspend", true},
	} {
		shmtest.WriteFiles(t, root, map[string]string{step.file: step.text})
		if got := savesGuestsAtShutdown(root); got != step.saves {
			t.Errorf("with %q in %s: %v", step.text, step.file, got)
		}
	}
}
