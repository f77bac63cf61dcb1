package virt

import (
	"encoding/xml"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// readMetadata fills in a struct whose fields name children of a definition's <metadata>. def
// may be nil.
func readMetadata(def *libvirtxml.Domain, fields any) {
	if def == nil || def.Metadata == nil {
		return
	}
	// libvirt has checked the XML. A number that is none stays zero.
	_ = xml.Unmarshal([]byte("<metadata>"+def.Metadata.XML+"</metadata>"), fields)
}

// setMetadata replaces a domain's metadata in one namespace. A nil record removes it.
func (h *Host) setMetadata(d *domain, namespace string, record any, where libvirt.DomainModificationImpact) error {
	var text libvirt.OptString
	if record != nil {
		data, err := xml.Marshal(record)
		if err != nil {
			return err
		}
		text = libvirt.OptString{string(data)}
	}
	return h.rpc.DomainSetMetadata(d.ref, int32(libvirt.DomainMetadataElement), text,
		libvirt.OptString{"xensock"}, libvirt.OptString{namespace}, where)
}
