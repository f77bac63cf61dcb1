package virttest

import (
	"regexp"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/internal/testkit"
)

var interlockElement = regexp.MustCompile(`(?s)<shmem name='[^']*\.interlock'.*?</shmem>`)

// Interlocks returns the interlocks in a domain's current definition, or with
// libvirt.DomainXMLInactive in that of its next boot.
func (d *Daemon) Interlocks(domain libvirt.Domain, which libvirt.DomainXMLFlags) []string {
	return interlockElement.FindAllString(testkit.Must(d.DomainGetXMLDesc(domain, which)), -1)
}

// RemoveInterlocks leaves a domain as if its virtio-pmem had been added by hand. A guest that
// is running must be one that lets go of devices.
func (d *Daemon) RemoveInterlocks(domain libvirt.Domain) {
	for _, element := range d.Interlocks(domain, libvirt.DomainXMLInactive) {
		testkit.Check(d.t, d.DomainDetachDeviceFlags(domain, element, uint32(libvirt.DomainDeviceModifyConfig)))
	}
	for _, element := range d.Interlocks(domain, 0) {
		testkit.Check(d.t, d.DomainDetachDeviceFlags(domain, element, uint32(libvirt.DomainDeviceModifyLive)))
	}
	testkit.Eventually(d.t, "the guest lets go of its interlocks", func() bool { return len(d.Interlocks(domain, 0)) == 0 })
}
