package listen

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/rank/params"
)

// An address is one address of one interface.
type address struct {
	device string
	ip     netip.Addr
	label  string // An IPv4 address has one, such as eth0:1.
}

func (a address) String() string { return fmt.Sprintf("%s (%v)", a.device, a.ip) }

func (a address) in(list []params.Selector) bool {
	return slices.ContainsFunc(list, func(s params.Selector) bool {
		return s.Name == a.device || s.Name == a.label || s.Network.Contains(a.ip)
	})
}

// Addresses returns this machine's addresses that s allows. There is at least one.
func Addresses(s params.Settings) ([]netip.Addr, error) {
	all, err := machineAddresses()
	if err != nil {
		return nil, err
	}
	return choose(s, all)
}

func choose(s params.Settings, all []address) ([]netip.Addr, error) {
	if len(all) == 0 {
		return nil, errors.New("no address to listen on: bring an interface up")
	}
	var chosen []netip.Addr
	for _, a := range all {
		if allows(s, a, all) && !slices.Contains(chosen, a.ip) {
			chosen = append(chosen, a.ip)
		}
	}
	if len(chosen) > 0 {
		return chosen, nil
	}
	prefix := params.Prefix
	if s.TCPInterfaces {
		prefix = params.TCPPrefix
	}
	return nil, fmt.Errorf("no address to listen on: bring an interface up, or let %sif_include and if_exclude allow one of %v", prefix, all)
}

func allows(s params.Settings, a address, all []address) bool {
	switch {
	case s.TCPInterfaces && a.ip.IsLoopback() && s.Ranks == s.LocalRanks:
		// The tcp BTL's lists are meant for traffic between machines, and must not fail a job that has none.
		return true
	case len(s.IfInclude) > 0:
		return a.in(s.IfInclude)
	case !s.TCPInterfaces:
		return !a.in(s.IfExclude)
	}
	// The tcp BTL excludes whole interfaces, and takes a name for all that begin with it.
	byName := slices.ContainsFunc(s.IfExclude, func(e params.Selector) bool { return strings.HasPrefix(a.device, e.Name) })
	byNetwork := slices.ContainsFunc(all, func(other address) bool { return other.device == a.device && other.in(s.IfExclude) })
	return !byName && !byNetwork
}

// machineAddresses leaves out IPv6's link-local addresses, which are of no use
// without the calling peer's own name for the interface.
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
