package relay

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func addrPortOf(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// routable reports whether an address can be a guest's on a network.
func routable(a netip.Addr) bool { return a.IsGlobalUnicast() && a.Zone() == "" }

// routeTo returns the route that the kernel would take, if it will say.
func routeTo(a netip.Addr) (netlink.Route, bool) {
	routes, err := netlink.RouteGet(a.AsSlice())
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	return routes[0], true
}

// isOwn reports whether the kernel delivers to an address itself, or will not say.
func isOwn(a netip.Addr) bool {
	route, known := routeTo(a)
	return !known || route.Type != unix.RTN_UNICAST
}

// faces reports whether one of this guest's addresses is on the interface that
// leads to a caller. Linux takes calls for those of the others too, even lo's.
func faces(own, caller netip.Addr) bool {
	route, known := routeTo(caller)
	all, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // what is missing is refused
	return known && slices.ContainsFunc(all, func(a netlink.Addr) bool { return a.LinkIndex == route.LinkIndex && a.IP.Equal(own.AsSlice()) })
}
