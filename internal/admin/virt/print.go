package virt

import (
	"encoding/xml"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// Prepare creates a group's region for KVM guests that xsctl does not manage.
func Prepare(o Options, w RegionSpec) (*Report, error) {
	unlock, err := o.Store.lock(o.DryRun)
	if err != nil {
		return nil, err
	}
	defer unlock()
	report := newReport(o.DryRun)
	g, err := w.plan(o, currentOwner(), true, &report.Notes)
	if err != nil {
		return nil, err
	}
	g.Kept = true
	report.Region = &g.RegionReport
	if g.Device == grant.Pmem {
		report.note("virtio-pmem needs room above the guest's memory: maxmem in QEMU's -m, or in libvirt maxMemory and a NUMA cell.")
		report.note("The small ivshmem device is an interlock, which keeps the guest from being migrated or saved. Unplug it only while the guest is drained.")
	}
	if o.DryRun {
		return report, nil
	}
	return report, g.step(o.Store, nil).do()
}

// XML returns an element for a domain's <devices>. For pmem it returns two for <domain> itself,
// where libvirt accepts a second <devices>, and would silently drop a bare <shmem>.
func (r Region) XML() (string, error) {
	if r.Device == grant.Ivshmem {
		return r.shmem().Marshal()
	}
	if r.Device == grant.NVDIMM {
		return commandLineXML(r.QEMUArgs())
	}
	interlock, err := r.interlock().Marshal()
	if err != nil {
		return "", err
	}
	line, err := commandLineXML(r.argsAt(firstPmemSlot))
	if err != nil {
		return "", err
	}
	return "<devices>\n  " + strings.ReplaceAll(interlock, "\n", "\n  ") + "\n</devices>\n" + line, nil
}

func commandLineXML(args []string) (string, error) {
	var line libvirtxml.DomainQEMUCommandline
	for _, arg := range args {
		line.Args = append(line.Args, libvirtxml.DomainQEMUCommandlineArg{Value: arg})
	}
	text, err := xml.MarshalIndent(line, "", "  ")
	return string(text), err
}
