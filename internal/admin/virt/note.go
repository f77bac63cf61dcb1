package virt

import (
	"encoding/xml"
	"fmt"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// A Need is what a domain asks of whichever host it is on, for one group.
type Need struct {
	Group  string       `json:"group" xml:"group,attr"`
	Device grant.Device `json:"device" xml:"device,attr"`
	Size   int64        `json:"size_bytes" xml:"size,attr"`
}

// A note lists what a drained guest had. It is kept in the domain's live
// metadata, which travels with a migration or a save, and ends with the guest.
type note struct {
	XMLName xml.Name `xml:"drained"`
	Needs   []Need   `xml:"region"`
}

const noteNamespace = "https://github.com/xensock/xensock/drained/1"

// drainedOf returns nothing for a domain that is not drained.
func (d *domain) drainedOf() []Need {
	if d.live == nil || d.live.Metadata == nil {
		return nil
	}
	var metadata struct {
		Notes []note `xml:"drained"`
	}
	// libvirt has checked the XML. A size that is no number stays zero, and is refused later.
	_ = xml.Unmarshal([]byte("<metadata>"+d.live.Metadata.XML+"</metadata>"), &metadata)
	for _, n := range metadata.Notes {
		if n.XMLName.Space == noteNamespace {
			return n.Needs
		}
	}
	return nil
}

// setNote removes the note if there are no needs.
func (h *Host) setNote(d *domain, needs []Need) error {
	var text libvirt.OptString
	if len(needs) > 0 {
		data, err := xml.Marshal(note{Needs: needs})
		if err != nil {
			return err
		}
		text = libvirt.OptString{string(data)}
	}
	return h.rpc.DomainSetMetadata(d.ref, int32(libvirt.DomainMetadataElement), text,
		libvirt.OptString{"xensock"}, libvirt.OptString{noteNamespace}, libvirt.DomainAffectLive)
}

// needs adds those of the definitions' devices to those of the note.
func (d *domain) needs(defs ...*libvirtxml.Domain) []Need {
	needs := d.drainedOf()
	for _, def := range defs {
		for _, dev := range allDevicesOf(def) {
			if group := groupOf(dev.path); !slices.ContainsFunc(needs, inGroup(group)) {
				needs = append(needs, Need{group, dev.kind, dev.size})
			}
		}
	}
	return needs
}

func inGroup(group string) func(Need) bool {
	return func(n Need) bool { return n.Group == group }
}

// check is for a need that another host, or someone with virsh, has written.
func (n Need) check() error {
	if err := CheckGroup(n.Group); err != nil {
		return err
	}
	if _, err := grant.ParseDevice(string(n.Device)); err != nil {
		return err
	}
	if n.Size <= 0 {
		return fmt.Errorf("the region of group %s is said to have %d bytes", n.Group, n.Size)
	}
	return checkSize(n.Device, n.Size)
}
