package virt

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// test/realhost has AppArmor itself. These are the layouts of other versions of libvirt.
func TestWhereAppArmorsRuleGoes(t *testing.T) {
	const local, dropIn = "local/abstractions/libvirt-qemu", "abstractions/libvirt-qemu.d/xensock"
	const theirs = "/srv/images/** rwk,\n/dev/shm/xensock-v1-* rw," // with no final newline
	for abstraction, want := range map[string]string{
		"  #include <local/abstractions/libvirt-qemu>\n":                                                       local,
		"  include if exists <abstractions/libvirt-qemu.d>\n":                                                  dropIn,
		"include if exists <local/abstractions/libvirt-qemu>\ninclude if exists <abstractions/libvirt-qemu.d>": dropIn,
		"  # include <local/abstractions/libvirt-qemu>\n":                                                      "",
	} {
		a := appArmor{profiles: t.TempDir()}
		path := func(name string) string { return filepath.Join(a.profiles, name) }
		Check(t, os.MkdirAll(path("abstractions"), 0o755), os.WriteFile(path(libvirtAbstraction), []byte(abstraction), 0o644),
			os.MkdirAll(path("local/abstractions"), 0o755), os.WriteFile(path(local), []byte(theirs), 0o644))
		steps, err := a.planRule(new(Notes))
		if want == "" {
			refuses(t, err, `add the line "/dev/shm/xensock-v1-* rwk,"`)
			continue
		}
		Check(t, err, apply(t.Context(), steps))
		if !strings.HasSuffix(string(Must(os.ReadFile(path(want)))), "\n/dev/shm/xensock-v1-* rwk,\n") || !strings.HasPrefix(string(Must(os.ReadFile(path(local)))), theirs) {
			t.Errorf("%q: %s lacks the rule, or the user's rules are gone", abstraction, want)
		}
		if len(Must(a.planRule(new(Notes)))) > 0 {
			t.Errorf("%q: the rule would be added again", abstraction)
		}
		Check(t, steps[0].undo())
		if _, err := os.Stat(path(dropIn)); err == nil || string(Must(os.ReadFile(path(local)))) != theirs {
			t.Errorf("%q: the rule has not been taken back", abstraction)
		}
	}
}
