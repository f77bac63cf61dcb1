// Package listen opens TCP listeners on the interfaces and ports that a rank's
// parameters allow.
package listen

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"

	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/internal/sys/forkmark"
)

// ErrNoPort means that no port of the allowed range could be had.
var ErrNoPort = errors.New("no port")

// On binds each address by itself, so that nothing answers on the others.
func On(s params.Settings, ips []netip.Addr) ([]net.Listener, error) {
	return new(Reservation).Listen(s, ips)
}

// Listen is On, but takes the reserved port of each address where it can. It frees the others.
func (r *Reservation) Listen(s params.Settings, ips []netip.Addr) (listeners []net.Listener, err error) {
	r.release()
	for _, ip := range ips {
		var listener net.Listener
		listener, err = r.onBestPort(s, ip)
		// An IPv6 address that is still tentative is not available, and is skipped.
		if err == nil {
			listeners = append(listeners, listener)
		} else if !errors.Is(err, syscall.EADDRNOTAVAIL) {
			CloseAll(listeners)
			return nil, err
		}
	}
	if len(listeners) == 0 {
		return nil, err
	}
	return listeners, nil
}

// CloseAll closes the listeners.
func CloseAll(listeners []net.Listener) {
	for _, l := range listeners {
		l.Close()
	}
}

// LastPort is the highest port that s allows.
func LastPort(s params.Settings) uint32 {
	if s.PortRange == 0 {
		return math.MaxUint16
	}
	return min(math.MaxUint16, s.PortMin+s.PortRange-1)
}

func (r *Reservation) onBestPort(s params.Settings, ip netip.Addr) (net.Listener, error) {
	for _, addr := range r.addrs {
		port := uint32(addr.Port())
		if addr.Addr() != ip || port < s.PortMin || port > LastPort(s) {
			continue
		}
		listener, err := onPort(addr)
		if err == nil {
			return listener, nil
		}
	}
	return onFreePort(s, ip)
}

func onPort(addr netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: forkmark.Control}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", addr.String())
}

func onFreePort(s params.Settings, ip netip.Addr) (net.Listener, error) {
	last := LastPort(s)
	allDenied := true
	for port := s.PortMin; port <= last; port++ {
		listener, err := onPort(netip.AddrPortFrom(ip, uint16(port)))
		taken := errors.Is(err, syscall.EADDRINUSE)
		if s.PortMin == 0 || !taken && !errors.Is(err, syscall.EACCES) {
			return listener, err
		}
		allDenied = allDenied && !taken
	}
	minName, rangeName := params.Prefix+"port_min", params.Prefix+"port_range"
	if s.TCPPorts {
		minName, rangeName = params.TCPPortMin, params.TCPPortRange
	}
	if allDenied {
		return nil, fmt.Errorf("%w from %d to %d may be used on %v: permission denied (ports below 1024 are root's; change %s)", ErrNoPort, s.PortMin, last, ip, minName)
	}
	return nil, fmt.Errorf("%w from %d to %d is free on %v: raise %s, or change %s", ErrNoPort, s.PortMin, last, ip, rangeName, minName)
}
