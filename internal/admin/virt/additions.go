package virt

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/beevik/etree"
	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// additions are what a definition has gained for the sake of its regions, besides their
// devices. They are noted in its metadata, which travels with it, so that detach can take them
// back on any host.
type additions struct {
	XMLName xml.Name `xml:"added"`
	// NUMACell is set if the domain had no NUMA cell, which libvirt requires with maxMemory.
	NUMACell bool `xml:"numaCell,attr,omitempty"`
	// Room is set if maxMemory was added or raised.
	Room *roomChange `xml:"maxMemory"`
	// Controllers are the indexes of the PCI controllers that libvirt has added for ivshmem.
	Controllers []uint `xml:"controller"`
}

// A room is a domain's maxMemory. The zero value stands for none.
type room struct {
	KiB   int64 `xml:"kib,attr"`
	Slots int   `xml:"slots,attr"`
}

type roomChange struct {
	From room `xml:"from"`
	To   room `xml:"to"`
}

const additionsNamespace = "https://github.com/xensock/xensock/added/1"

func additionsOf(def *libvirtxml.Domain) (additions, bool) {
	var metadata struct {
		Record *additions `xml:"https://github.com/xensock/xensock/added/1 added"`
	}
	readMetadata(def, &metadata)
	if metadata.Record == nil {
		return additions{}, false
	}
	return *metadata.Record, true
}

// extend edits a domain's definition, makes room for the memory devices that it then has, and
// notes what else it has gained.
func (h *Host) extend(d *domain, edit func(draft) error) error {
	x, err := newDraft(d.configXML)
	if err != nil {
		return err
	}
	if err := edit(x); err != nil {
		return err
	}
	added, _ := additionsOf(d.config)
	x.makeRoom(d.config, &added)
	if err := h.define(x); err != nil {
		return err
	}
	if err := h.noteAdditions(d, added); err != nil {
		return errors.Join(err, h.redefine(d))
	}
	return nil
}

// noteAdditions writes the record, with the controllers that the definition has gained since
// d was described.
func (h *Host) noteAdditions(d *domain, added additions) error {
	now, _, err := h.definition(d.ref, libvirt.DomainXMLInactive)
	if err != nil {
		return err
	}
	before := pciControllersOf(d.config)
	for _, index := range pciControllersOf(now) {
		if !slices.Contains(before, index) {
			added.Controllers = append(added.Controllers, index)
		}
	}
	if !added.NUMACell && added.Room == nil && len(added.Controllers) == 0 {
		return nil
	}
	return h.setMetadata(d, additionsNamespace, added, libvirt.DomainAffectConfig)
}

func pciControllersOf(def *libvirtxml.Domain) (indexes []uint) {
	for _, c := range def.Devices.Controllers {
		if c.Type == "pci" && c.Index != nil {
			indexes = append(indexes, *c.Index)
		}
	}
	return indexes
}

func (x draft) room() room {
	element := x.root.SelectElement("maxMemory")
	if element == nil {
		return room{}
	}
	slots, _ := strconv.Atoi(element.SelectAttrValue("slots", "0")) // libvirt has checked it
	return room{x.kib("maxMemory"), slots}
}

func (x draft) setRoom(r room) {
	element := child(x.root, "maxMemory")
	if r == (room{}) {
		drop(element)
		return
	}
	element.CreateAttr("slots", strconv.Itoa(r.Slots))
	element.CreateAttr("unit", "KiB")
	element.SetText(strconv.FormatInt(r.KiB, 10))
}

// roomFor returns the least maxMemory with which a domain of this much memory can start with
// the devices.
func roomFor(memoryKiB int64, devices []device) room {
	if len(devices) == 0 {
		return room{}
	}
	need := room{KiB: memoryKiB}
	for _, dev := range devices {
		need.KiB += dev.size >> 10
		if dev.kind == grant.NVDIMM {
			need.Slots++
		}
	}
	need.Slots = max(need.Slots, 1) // virtio-pmem takes none, but libvirt insists on one
	return need
}

// lacksRoom reports whether a definition's memory devices do not fit. def may be nil.
func lacksRoom(def *libvirtxml.Domain) bool {
	if def == nil || def.Memory == nil {
		return false
	}
	need := roomFor(int64(def.Memory.Value), memoryDevicesIn(argsOf(def)))
	has := cmp.Or(def.MaximumMemory, new(libvirtxml.DomainMaxMemory))
	return int64(has.Value) < need.KiB || int(has.Slots) < need.Slots
}

// makeRoom leaves address space above the guest's memory for its memory devices. It changes
// only what is not enough.
func (x draft) makeRoom(def *libvirtxml.Domain, added *additions) {
	has := x.room()
	need := roomFor(x.kib("memory"), memoryDevicesIn(x.args()))
	enough := room{max(has.KiB, need.KiB), max(has.Slots, need.Slots)}
	if enough == has {
		return
	}
	x.setRoom(enough)
	if added.Room == nil || added.Room.To != has { // the user's own setting is the one to go back to
		added.Room = &roomChange{From: has}
	}
	added.Room.To = enough
	if x.root.FindElement("cpu/numa/cell") != nil {
		return
	}
	cell := child(child(x.root, "cpu"), "numa").CreateElement("cell")
	cell.CreateAttr("cpus", fmt.Sprintf("0-%d", def.VCPU.Value-1))
	cell.CreateAttr("memory", strconv.FormatInt(x.kib("memory"), 10))
	added.NUMACell = true
}

// revert takes the additions out of a draft that has lost a group, if that was its last. def is
// the definition with the group. What the user has changed or come to use since then stays.
func (x draft) revert(added additions, def *libvirtxml.Domain, group string) {
	if slices.ContainsFunc(allDevicesOf(def), func(dev device) bool { return groupOf(dev.path) != group }) {
		return
	}
	if added.Room != nil && added.Room.To == x.room() && len(def.Devices.Memorydevs) == 0 {
		x.setRoom(added.Room.From)
	}
	if added.NUMACell && x.room() == (room{}) && len(x.root.FindElements("cpu/numa/cell")) == 1 {
		drop(x.root.FindElement("cpu/numa"))
	}
	// A controller hangs on one with a lower index.
	for _, index := range slices.Backward(slices.Sorted(slices.Values(added.Controllers))) {
		if x.devices().FindElement(fmt.Sprintf("*/address[@type='pci'][@bus='%#02x']", index)) == nil {
			drop(x.devices().FindElement(fmt.Sprintf("controller[@type='pci'][@index='%d']", index)))
		}
	}
	drop(x.additionsRecord())
}

func (x draft) additionsRecord() *etree.Element {
	return x.root.FindElement("metadata/added[namespace-uri()='" + additionsNamespace + "']")
}
