//go:build full

package realhost

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// abstraction is the part that all the guests' profiles have in common.
const abstraction = "/etc/apparmor.d/abstractions/libvirt-qemu"

// profileOf returns what the kernel says of a process under a domain's profile.
func (h *host) profileOf(t *testing.T, domain string) string {
	t.Helper()
	return "libvirt-" + strings.TrimSpace(h.output(t, "sudo virsh domuuid "+domain)) + " (enforce)"
}

// expectConfined checks that each guest's QEMU runs under KVM, as libvirt's user, and under a profile of its own.
func (h *host) expectConfined(t *testing.T) {
	t.Helper()
	for _, g := range h.guests() {
		h.gives(t, fmt.Sprintf(`pid=$(sudo cat /run/libvirt/qemu/%s.pid)
			sudo ls -l /proc/$pid/fd | grep -o 'kvm-vm$'
			ps -o user:32= $pid
			cat /proc/$pid/attr/current`, g.name),
			"kvm-vm", "libvirt-qemu", h.profileOf(t, g.name))
	}
}

// denials returns what AppArmor has refused, in any boot, that has this text in its record.
func (h *host) denials(t *testing.T, text string) (records []string) {
	t.Helper()
	for record := range strings.Lines(h.output(t, "sudo journalctl --sync; sudo journalctl --output cat _TRANSPORT=audit")) {
		if strings.Contains(record, `apparmor="DENIED"`) && strings.Contains(record, text) {
			records = append(records, record)
		}
	}
	return records
}

// expectOnlyRegionsAllowed checks that nothing of xensock's was ever denied. That a
// neighbouring file is denied shows that the rule is narrow, and that denials are logged.
func (h *host) expectOnlyRegionsAllowed(t *testing.T) {
	h.write(t, "other.xml", []byte("<shmem name='other'><model type='ivshmem-plain'/><size unit='M'>4</size></shmem>"))
	h.output(t, "sudo install -o libvirt-qemu -m 600 /dev/null /dev/shm/other")
	h.refuses(t, "sudo virsh attach-device --live "+h.pc.name+" other.xml", "Permission denied")
	if len(h.denials(t, "/dev/shm/other")) == 0 {
		t.Error("the journal does not have AppArmor's denials")
	}
	h.expectNoDenials(t)
}

func (h *host) expectNoDenials(t *testing.T) {
	t.Helper()
	if denied := h.denials(t, "xensock"); len(denied) > 0 {
		t.Errorf("AppArmor denied:\n%s", strings.Join(denied, ""))
	}
}

// changesNothing expects f to leave alone all that attach or migrate may change. It may take a lock.
func (h *host) changesNothing(t *testing.T, f func()) {
	t.Helper()
	const state = `for name in $(sudo virsh list --all --name); do sudo virsh "dumpxml $name; dumpxml --inactive $name"; done
		sudo find /etc/apparmor.d /etc/systemd/system ! -type d -printf '%p %s %T@\n' | sort
		sudo find /dev/shm ! -type d -printf '%p %s %u %m\n' | sort
		sudo find /var/lib -path '/var/lib/xensock/*' ! -name domains.lock`
	before := h.output(t, state)
	f()
	h.gives(t, state, strings.TrimSpace(before))
}

// dropIncludes leaves xsctl no way to add its rule, until the test ends.
func (h *host) dropIncludes(t *testing.T) {
	h.output(t, fmt.Sprintf("cp %[1]s abstraction; sudo sed -i '/include.*libvirt-qemu/d' %[1]s", abstraction))
	t.Cleanup(func() { h.output(t, "sudo cp abstraction "+abstraction) })
}

func (h *host) refusesWithoutAnInclude(t *testing.T, attach string) {
	h.changesNothing(t, func() { h.run(t, attach+" --dry-run") })
	h.dropIncludes(t)
	h.changesNothing(t, func() { h.refuses(t, attach, "AppArmor", abstraction) })
}

// obeysAProfileOfOnesOwn has a domain with a static label, to whose profile the user must add the rule.
func (h *host) obeysAProfileOfOnesOwn(t *testing.T) {
	const (
		attach  = "sudo xsctl attach --group own own"
		uuid    = "0e3b7a54-91c2-4d6f-8a17-5b2c9d40e6f3"
		profile = "libvirt-" + uuid
	)
	h.receive(t, []string{"testdata/own-profile"})
	h.output(t, "sudo apparmor_parser --add own-profile")
	h.defineEmpty(t, "own", fmt.Sprintf("<uuid>%s</uuid><seclabel type='static' model='apparmor' relabel='no'><label>%s</label></seclabel>", uuid, profile))
	advice := regexp.MustCompile(`add the line "(.*)"`).FindStringSubmatch(h.refuses(t, attach, "AppArmor", profile))
	if advice == nil {
		t.Fatal("attach does not say what to add")
	}
	h.output(t, fmt.Sprintf("sed -i '$i %s' own-profile; sudo apparmor_parser --replace own-profile", advice[1]))
	h.run(t, attach)
	h.startsOnItsRegion(t, "own")
}

// nvdimmStarts needs more of the rule than the other devices do, because QEMU locks a file.
func (h *host) nvdimmStarts(t *testing.T) {
	h.defineEmpty(t, "nv", "")
	h.run(t, "sudo xsctl attach --device nvdimm --group nv nv")
	h.startsOnItsRegion(t, "nv")
}

// defineEmpty defines a domain that has no operating system.
func (h *host) defineEmpty(t *testing.T, name, more string) {
	h.write(t, name+".xml", fmt.Appendf(nil, `<domain type='kvm'><name>%s</name><memory unit='MiB'>128</memory>
		<os><type arch='x86_64'>hvm</type></os><features><acpi/></features>%s</domain>`, name, more))
	h.output(t, "sudo virsh define "+name+".xml")
}

// startsOnItsRegion starts the QEMU of an empty domain, whose group has the same name. It then removes both.
func (h *host) startsOnItsRegion(t *testing.T, name string) {
	h.run(t, "sudo virsh start --paused "+name)
	h.gives(t, fmt.Sprintf(`pid=$(sudo cat /run/libvirt/qemu/%[1]s.pid)
		cat /proc/$pid/attr/current
		sudo grep -c 'rw-s.*/dev/shm/xensock-v1-.*-%[1]s$' /proc/$pid/maps`, name), h.profileOf(t, name), "1")
	h.run(t, fmt.Sprintf("sudo virsh destroy %[1]s; sudo xsctl detach --group %[1]s %[1]s; sudo virsh undefine %[1]s", name))
}
