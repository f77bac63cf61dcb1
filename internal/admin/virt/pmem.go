package virt

import (
	"encoding/xml"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// virtio-pmem goes on QEMU's command line, out of libvirt's sight. libvirt 9.0
// has <memory model="virtio-pmem"> too, but cannot start such a domain, and if
// the device was plugged in later, kills the guest when the daemon restarts.

// libvirt fills the root bus from the bottom, and q35 keeps the last slot.
const firstPmemSlot, lastPmemSlot = 0x1e, 0x10

var (
	backendArg  = regexp.MustCompile(`^memory-backend-file,id=xensock-[^,]+,mem-path=([^,]+),size=(\d+)M,share=on$`)
	commandLine = regexp.MustCompile(`(?s)\n  <qemu:commandline>.*?</qemu:commandline>`)
)

func argsOf(def *libvirtxml.Domain) (args []string) {
	if def.QEMUCommandline != nil {
		for _, arg := range def.QEMUCommandline.Args {
			args = append(args, arg.Value)
		}
	}
	return args
}

func pmemsOf(def *libvirtxml.Domain) (found []device) {
	for _, arg := range argsOf(def) {
		if m := backendArg.FindStringSubmatch(arg); m != nil {
			mib, _ := strconv.ParseInt(m[2], 10, 32) // too many digits give the largest
			found = append(found, device{kind: grant.Pmem, path: m[1], size: mib << 20})
		}
	}
	return found
}

func (r Region) argsAt(slot int) []string {
	args := r.deviceArgs()
	args[len(args)-1] += fmt.Sprintf(",addr=%#x", slot)
	return args
}

func commandLineXML(args []string, env []libvirtxml.DomainQEMUCommandlineEnv) (string, error) {
	line := libvirtxml.DomainQEMUCommandline{Envs: env}
	for _, arg := range args {
		line.Args = append(line.Args, libvirtxml.DomainQEMUCommandlineArg{Value: arg})
	}
	text, err := xml.MarshalIndent(line, "", "  ")
	return string(text), err
}

// setArgs replaces the extra arguments of a domain's QEMU. It edits the XML as text, so that
// all else in the definition stays as it is.
func (h *Host) setArgs(d *domain, args []string) error {
	var env []libvirtxml.DomainQEMUCommandlineEnv
	if d.config.QEMUCommandline != nil {
		env = d.config.QEMUCommandline.Envs
	}
	line, err := commandLineXML(args, env)
	if err != nil {
		return err
	}
	rest := strings.TrimSuffix(strings.TrimSpace(commandLine.ReplaceAllString(d.configXML, "")), "</domain>")
	_, err = h.rpc.DomainDefineXML(rest + line + "</domain>")
	return err
}

func (h *Host) addPmem(d *domain, r Region) error {
	d, err := h.describe(d.ref) // the definition has gained the interlock
	if err != nil {
		return err
	}
	if d.config == nil {
		return errors.New("it has just been undefined")
	}
	for slot := firstPmemSlot; slot >= lastPmemSlot; slot-- {
		if !strings.Contains(d.configXML, fmt.Sprintf("bus='0x00' slot='%#x'", slot)) && !strings.Contains(d.configXML, fmt.Sprintf("addr=%#x", slot)) {
			return h.setArgs(d, append(argsOf(d.config), r.argsAt(slot)...))
		}
	}
	return fmt.Errorf("slots %#x to %#x of its first PCI bus are all taken (move a device behind a bridge)", lastPmemSlot, firstPmemSlot)
}

// probePmem fails if a definition's QEMU lacks virtio-pmem, and so would not start with it.
// libvirt does not check QEMU's arguments, so this shows it its own form of the device.
func (h *Host) probePmem(def libvirtxml.Domain) error {
	def.Devices = &libvirtxml.DomainDeviceList{Emulator: def.Devices.Emulator, Memorydevs: []libvirtxml.DomainMemorydev{{
		Model: Models[grant.Pmem], Access: "shared",
		Source: &libvirtxml.DomainMemorydevSource{Path: shmDir},
		Target: &libvirtxml.DomainMemorydevTarget{Size: &libvirtxml.DomainMemorydevTargetSize{Value: 2, Unit: "MiB"}},
	}}}
	return h.probe(&def)
}

// probe fails if a definition has a device that its QEMU lacks. It ignores libvirt's
// other objections, which are about the made-up definition and not about a real domain.
func (h *Host) probe(def *libvirtxml.Domain) error {
	text, err := def.Marshal()
	if err != nil {
		return err
	}
	if _, err := h.rpc.ConnectDomainXMLToNative("qemu-argv", text, 0); err != nil && lacksDevice(err) {
		return err
	}
	return nil
}

func (h *Host) removePmem(d *domain, group string) error {
	args := argsOf(d.config)
	id := "=xensock-" + group + ","
	for i := len(args) - 1; i > 0; i-- {
		if flag := args[i-1]; (flag == "-object" || flag == "-device") && strings.Contains(args[i]+",", id) {
			args = slices.Delete(args, i-1, i+1)
			i--
		}
	}
	return h.setArgs(d, args)
}

// canAddPmem checks that a domain could start with the region.
func (h *Host) canAddPmem(d *domain, r Region) error {
	if err := r.fitsInMemory(d); err != nil {
		return err
	}
	if err := h.probePmem(*d.config); err != nil {
		return fmt.Errorf("cannot add the device to %s: %w", d.ref.Name, explainAdd(err, d, grant.Pmem))
	}
	return nil
}

// fitsInMemory checks that a definition leaves room above its memory for the region. It counts
// in KiB, as libvirt does.
func (r Region) fitsInMemory(d *domain) error {
	def, name := d.config, d.ref.Name
	if len(def.Devices.Memorydevs) > 0 {
		return errors.New(name + " has <memory> devices, and libvirt 9.0 cannot run a guest with both those and virtio-pmem (remove them, or use --device ivshmem)")
	}
	need := def.Memory.Value + uint(r.Size>>10)
	for _, other := range pmemsOf(def) {
		need += uint(other.size >> 10)
	}
	if def.MaximumMemory != nil && def.MaximumMemory.Value >= need {
		return nil
	}
	cure := fmt.Sprintf(`in <domain>:  <maxMemory slots="1" unit="KiB">%d</maxMemory>`, need)
	if def.CPU == nil || def.CPU.Numa == nil {
		cure += fmt.Sprintf("\n"+`  in <cpu>:     <numa><cell id="0" cpus="0-%d" memory="%d" unit="KiB"/></numa>`, def.VCPU.Value-1, def.Memory.Value)
	}
	return fmt.Errorf("%s has no room for virtio-pmem. With \"virsh edit %[1]s\", set\n  %s\nand run this again", name, cure)
}
