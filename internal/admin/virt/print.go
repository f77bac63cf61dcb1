package virt

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/typed"
)

// A Format is a way to write down what adds a region to a guest.
type Format string

const (
	FormatQEMU    Format = "qemu"
	FormatProxmox Format = "proxmox"
	FormatLibvirt Format = "libvirt"
)

// Formats lists them all.
var Formats = []Format{FormatQEMU, FormatProxmox, FormatLibvirt}

// ParseFormat reads a format's name, in any case.
func ParseFormat(text string) (Format, error) {
	format := Format(typed.Word(text))
	if !slices.Contains(Formats, format) {
		return "", fmt.Errorf("%q is no format: write proxmox, qemu or libvirt", text)
	}
	return format, nil
}

// Prepare creates a group's region for KVM guests that xsctl does not manage. Its notes
// say what to do with the region's Text in that format.
func Prepare(o Options, w RegionSpec, format Format) (*Report, error) {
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
	if g.before != nil && !g.Kept && !o.DryRun {
		report.note("Guests that libvirt does not know may now have this region, so detach will keep it, and resize will refuse it. To only look, use --dry-run.")
	}
	g.Kept = true
	report.Region = &g.RegionReport
	report.notePrinted(format, g.Device)
	if o.DryRun {
		return report, nil
	}
	return report, g.step(o.Store, nil).do()
}

func (r *Report) notePrinted(format Format, kind grant.Device) {
	switch format {
	case FormatQEMU:
		r.note("Put these arguments after the guest's own, and give each guest a -uuid of its own.")
	case FormatProxmox:
		r.note("Put this line at the top of each VM's /etc/pve/qemu-server/VMID.conf, or add its arguments to an args line that is there. Then shut the VM down and start it.")
	}
	switch {
	case !isMemory(kind):
	case format == FormatLibvirt:
		r.note("%s needs room above the guest's memory: give the domain maxMemory with slots, and a NUMA cell.", Models[kind])
	default:
		r.note("The last -m makes room for the region above the guest's memory, and QEMU merges it with the guest's own -m. "+
			"Leave it out if the guest has memory hot-plug, and raise it if the guest's memory and regions exceed %s.", printedMaxMemory)
	}
	switch kind {
	case grant.Pmem:
		r.note("The small ivshmem device is an interlock, which keeps the guest from being migrated or saved. Unplug it only while the guest is drained.")
	case grant.NVDIMM:
		r.note("The -blockdev keeps the guest from being migrated or saved. Never remove it: a migration would overwrite the destination's region.")
	}
}

// Text returns what adds the region to a guest.
func (r Region) Text(format Format) (string, error) {
	switch format {
	case FormatLibvirt:
		return r.XML()
	case FormatProxmox:
		// Proxmox's own option ivshmem deletes the file whenever one of the VMs stops.
		return "args: " + strings.Join(onProxmoxBridge(r.pastedArgs()), " "), nil
	default:
		return strings.Join(r.pastedArgs(), " "), nil
	}
}

// printedMaxMemory is only address space. It is the largest power of two that a CPU with 39
// address bits has room for, beside the PCI devices.
const printedMaxMemory = "256G"

// pastedArgs returns all that a guest needs beside a plain -m.
func (r Region) pastedArgs() []string {
	switch r.Device {
	case grant.Pmem:
		return append(r.QEMUArgs(), "-m", "maxmem="+printedMaxMemory)
	case grant.NVDIMM:
		// The slots allow for the NVDIMMs of several groups.
		return append(r.QEMUArgs(), "-m", "slots=8,maxmem="+printedMaxMemory)
	default:
		return r.QEMUArgs()
	}
}

// onProxmoxBridge gives each PCI device among args an address. Left to itself, QEMU would
// take a slot that Proxmox may later hot-plug a device into. The bridge pci.2 is in all of
// its machine types, and it uses no slot there from 0x19 up.
func onProxmoxBridge(args []string) []string {
	slot := 0x1f
	for i := 1; i < len(args); i++ {
		if args[i-1] == "-device" && !strings.HasPrefix(args[i], Models[grant.NVDIMM]+",") {
			args[i] += fmt.Sprintf(",bus=pci.2,addr=%#x", slot)
			slot--
		}
	}
	return args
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
