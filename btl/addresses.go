package btl

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
)

// machineAddresses leaves out IPv6's link-local ones, which are no use without
// the caller's own name for the interface.
func machineAddresses() ([]address, error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	ips, err := addressesByDevice()
	if err != nil {
		return nil, fmt.Errorf("cannot list this machine's addresses: %w", err)
	}
	var all []address
	for _, device := range devices {
		for _, a := range ips[device.Index] {
			a.device = device.Name
			if device.Flags&net.FlagUp != 0 && (a.ip.Is4() || !a.ip.IsLinkLocalUnicast()) {
				all = append(all, a)
			}
		}
	}
	return all, nil
}

// addressesByDevice asks the kernel once. Package net fetches the whole list for
// each device, and a host of containers has hundreds.
func addressesByDevice() (map[int][]address, error) {
	dump, err := syscall.NetlinkRIB(syscall.RTM_GETADDR, syscall.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(dump)
	if err != nil {
		return nil, err
	}
	ips := map[int][]address{}
	for _, m := range messages {
		if m.Header.Type != syscall.RTM_NEWADDR {
			continue
		}
		attributes, err := syscall.ParseNetlinkRouteAttr(&m)
		if err != nil {
			return nil, err
		}
		// Where there are both, IFA_ADDRESS is the far end of a point-to-point link.
		var own []byte
		var label string
		for _, a := range attributes {
			if a.Attr.Type == syscall.IFA_LOCAL || a.Attr.Type == syscall.IFA_ADDRESS && own == nil {
				own = a.Value
			}
			if a.Attr.Type == syscall.IFA_LABEL {
				label = strings.TrimRight(string(a.Value), "\x00")
			}
		}
		if ip, ok := netip.AddrFromSlice(own); ok {
			index := int(binary.NativeEndian.Uint32(m.Data[4:]))
			ips[index] = append(ips[index], address{ip: ip, label: label})
		}
	}
	return ips, nil
}
