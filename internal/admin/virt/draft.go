package virt

import (
	"encoding/xml"
	"errors"
	"path/filepath"
	"strconv"

	"github.com/beevik/etree"
)

// A draft is a domain's XML while it is being edited. Unlike libvirtxml's types, it keeps the
// elements that it does not know, so all else in the definition stays as it is.
type draft struct {
	document *etree.Document
	root     *etree.Element
}

func newDraft(text string) (draft, error) {
	document := etree.NewDocument()
	document.WriteSettings = etree.WriteSettings{CanonicalText: true, CanonicalAttrVal: true}
	if err := document.ReadFromString(text); err != nil {
		return draft{}, err
	}
	if document.FindElement("/domain/devices") == nil {
		return draft{}, errors.New("its XML lists no devices")
	}
	return draft{document, document.Root()}, nil
}

func (x draft) clone() draft {
	document := x.document.Copy()
	return draft{document, document.Root()}
}

func (x draft) text() (string, error) { return x.document.WriteToString() }

func (x draft) devices() *etree.Element { return x.root.SelectElement("devices") }

// define makes a draft the definition of its domain.
func (h *Host) define(x draft) error {
	text, err := x.text()
	if err != nil {
		return err
	}
	_, err = h.rpc.DomainDefineXML(text)
	return err
}

// redefine restores a domain's definition to what it was when the domain was described.
func (h *Host) redefine(d *domain) error {
	_, err := h.rpc.DomainDefineXML(d.configXML)
	return err
}

// child returns the child with a tag, and creates it if there is none.
func child(parent *etree.Element, tag string) *etree.Element {
	if found := parent.SelectElement(tag); found != nil {
		return found
	}
	return parent.CreateElement(tag)
}

// drop takes an element out of its document, and then its parent too if that has become empty.
// The element may be nil.
func drop(element *etree.Element) {
	if element == nil {
		return
	}
	parent := element.Parent()
	parent.RemoveChild(element)
	if len(parent.ChildElements()) == 0 && len(parent.Attr) == 0 {
		parent.Parent().RemoveChild(parent)
	}
}

// appendValue adds one of libvirtxml's values to an element's children.
func appendValue(parent *etree.Element, value any) error {
	text, err := xml.Marshal(value)
	if err != nil {
		return err
	}
	fragment := etree.NewDocument()
	if err := fragment.ReadFromBytes(text); err != nil {
		return err
	}
	parent.AddChild(fragment.Root())
	return nil
}

// shmem returns the ivshmem device that has a file, or nil.
func (x draft) shmem(path string) *etree.Element {
	for _, element := range x.devices().SelectElements("shmem") {
		if element.SelectAttrValue("name", "") == filepath.Base(path) {
			return element
		}
	}
	return nil
}

// moveShmem gives an ivshmem device another file.
func (x draft) moveShmem(dev device, path string, size int64) {
	element := x.shmem(dev.path)
	element.CreateAttr("name", filepath.Base(path))
	sizeElement := child(element, "size")
	sizeElement.CreateAttr("unit", "M")
	sizeElement.SetText(strconv.FormatInt(size>>20, 10))
}

const qemuNamespace = "http://libvirt.org/schemas/domain/qemu/1.0"

// args returns the extra arguments of the domain's QEMU.
func (x draft) args() (args []string) {
	for _, element := range x.root.FindElements("commandline/arg") {
		args = append(args, element.SelectAttrValue("value", ""))
	}
	return args
}

func (x draft) setArgs(args []string) {
	x.root.CreateAttr("xmlns:qemu", qemuNamespace) // libvirt drops it if nothing uses it
	line := child(x.root, "qemu:commandline")
	for _, element := range line.SelectElements("arg") {
		line.RemoveChild(element)
	}
	for _, arg := range args {
		line.CreateElement("qemu:arg").CreateAttr("value", arg)
	}
}

// kib returns the number in one of the root's children, or 0 if there is none. libvirt prints
// all of a domain's memory sizes in KiB.
func (x draft) kib(tag string) int64 {
	element := x.root.SelectElement(tag)
	if element == nil {
		return 0
	}
	number, _ := strconv.ParseInt(element.Text(), 10, 64) // libvirt has checked it
	return number
}
