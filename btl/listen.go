package btl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/sys/forkmark"
)

// A selector is an entry of if_include or if_exclude: a name or a network.
type selector struct {
	name    string
	network netip.Prefix
}

func parseSelectors(list *[]selector, text string) error {
	for _, word := range splitList(text) {
		s := selector{name: word}
		if addr, err := netip.ParseAddr(word); err == nil {
			s.network = netip.PrefixFrom(addr, addr.BitLen())
		} else if s.network, err = netip.ParsePrefix(word); err != nil && strings.Contains(word, "/") {
			return fmt.Errorf("%q is not a network: use names and networks with commas, as in eth0,192.168.0.0/16", word)
		}
		*list = append(*list, s)
	}
	return nil
}

// An address is one address of one interface.
type address struct {
	device string
	ip     netip.Addr
	label  string // such as eth0:1; IPv6 has none
}

func (a address) String() string { return fmt.Sprintf("%s (%v)", a.device, a.ip) }

func (a address) in(list []selector) bool {
	return slices.ContainsFunc(list, func(s selector) bool { return s.name == a.device || s.name == a.label || s.network.Contains(a.ip) })
}

func (s Settings) choose(all []address) ([]netip.Addr, error) {
	var chosen []netip.Addr
	for _, a := range all {
		if s.allows(a, all) && !slices.Contains(chosen, a.ip) {
			chosen = append(chosen, a.ip)
		}
	}
	if len(chosen) > 0 {
		return chosen, nil
	}
	if len(all) == 0 {
		return nil, errors.New("no address to listen on: bring an interface up")
	}
	prefix := Prefix
	if s.tcpInterfaces {
		prefix = tcpPrefix
	}
	return nil, fmt.Errorf("no address to listen on: bring an interface up, or let %sif_include and if_exclude allow one of %v", prefix, all)
}

func (s Settings) allows(a address, all []address) bool {
	if s.tcpInterfaces {
		return s.tcpAllows(a, all)
	}
	return (len(s.ifInclude) == 0 || a.in(s.ifInclude)) && !a.in(s.ifExclude)
}

// listen binds each chosen address by itself, so that nothing answers on the others.
func (s Settings) listen() (listeners []net.Listener, addrs []netip.AddrPort, err error) {
	all, err := machineAddresses()
	if err != nil {
		return nil, nil, err
	}
	chosen, err := s.choose(all)
	if err != nil {
		return nil, nil, err
	}
	return s.listenOn(chosen)
}

func (s Settings) listenOn(chosen []netip.Addr) (listeners []net.Listener, addrs []netip.AddrPort, err error) {
	for _, ip := range chosen {
		var listener net.Listener
		if listener, err = s.listenAt(ip); errors.Is(err, syscall.EADDRNOTAVAIL) {
			continue // an IPv6 address that is still tentative
		} else if err != nil {
			closeAll(listeners)
			return nil, nil, err
		}
		listeners = append(listeners, listener)
		addrs = append(addrs, netip.AddrPortFrom(ip, uint16(listener.Addr().(*net.TCPAddr).Port)))
	}
	if len(listeners) == 0 {
		return nil, nil, err
	}
	return listeners, addrs, nil
}

var errNoPort = errors.New("no port")

func (s Settings) lastPort() uint32 {
	if s.portRange == 0 {
		return math.MaxUint16
	}
	return min(math.MaxUint16, s.portMin+s.portRange-1)
}

func (s Settings) listenAt(ip netip.Addr) (net.Listener, error) {
	config := net.ListenConfig{Control: forkmark.Control}
	config.SetMultipathTCP(false)
	last := s.lastPort()
	denied := true
	for port := s.portMin; port <= last; port++ {
		listener, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(ip, uint16(port)).String())
		taken := errors.Is(err, syscall.EADDRINUSE)
		if s.portMin == 0 || !taken && !errors.Is(err, syscall.EACCES) {
			return listener, err
		}
		denied = denied && !taken
	}
	minName, rangeName := Prefix+"port_min", Prefix+"port_range"
	if s.tcpPorts {
		minName, rangeName = tcpPortMin, tcpPortRange
	}
	if denied {
		return nil, fmt.Errorf("%w from %d to %d may be used on %v: permission denied (ports below 1024 are root's; change %s)", errNoPort, s.portMin, last, ip, minName)
	}
	return nil, fmt.Errorf("%w from %d to %d is free on %v: raise %s, or change %s", errNoPort, s.portMin, last, ip, rangeName, minName)
}
