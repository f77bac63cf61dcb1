package relay

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

func addrPortOf(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// routable reports whether an address can be a guest's on a network.
func routable(a netip.Addr) bool { return a.IsGlobalUnicast() && a.Zone() == "" }

// routeTo returns the route that the kernel would take, or the zero route if it will not say.
func routeTo(a netip.Addr) netlink.Route {
	routes, err := netlink.RouteGet(a.AsSlice())
	if err != nil || len(routes) == 0 {
		return netlink.Route{}
	}
	return routes[0]
}

// isOwn reports whether the kernel delivers to an address itself, or will not say.
func isOwn(a netip.Addr) bool { return routeTo(a).Type != unix.RTN_UNICAST }

// isOnRouteTo reports whether one of this guest's addresses is on the interface that leads to
// a caller. Linux also accepts calls to the addresses of other interfaces, even those of lo.
func isOnRouteTo(own, caller netip.Addr) bool {
	route := routeTo(caller)
	all, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // what is missing is refused
	return slices.ContainsFunc(all, func(a netlink.Addr) bool { return a.LinkIndex == route.LinkIndex && a.IP.Equal(own.AsSlice()) })
}

// control returns a Control function for a net.Dialer, which applies each step to the socket.
func control(steps ...func(fd int) error) func(_, _ string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) (err error) {
		controlErr := c.Control(func(fd uintptr) {
			for _, step := range steps {
				err = errors.Join(err, step(int(fd)))
			}
		})
		return errors.Join(controlErr, err)
	}
}

// portAtConnect lets a bound socket share its port, as one that is not bound can.
func portAtConnect(fd int) error {
	return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
}

// resetAtClose keeps a relay's death from looking like the end of the data.
func resetAtClose(fd int) error {
	return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

// bindFreely allows an address that no interface has. IP_FREEBIND would too, but
// could not send a killed relay's reset once the address's route has gone.
func bindFreely(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1) }

// The relay calls servers from these dummy addresses (RFC 7600 and RFC 9780). A
// server is shown the real caller instead, but if the relay dies while the call
// waits to be accepted, it sees these, and still takes nobody for a local caller.
var dummy4, dummy6 = netip.MustParseAddr("192.0.0.8"), netip.MustParseAddr("100:0:0:1::8")

const dummyDevice = "xsrelay"

// openDummyDevice makes the kernel deliver replies to the dummy addresses locally. The routes
// belong to a TUN device, which carries nothing, but takes them with it when its descriptor is
// closed.
func openDummyDevice(hasIPv6 bool) (io.Closer, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, explainTun(err)
	}
	device := os.NewFile(uintptr(fd), dummyDevice)
	if err := routeDummies(fd, hasIPv6); err != nil {
		device.Close()
		return nil, fmt.Errorf("setting up the network device %s: %w", dummyDevice, err)
	}
	return device, nil
}

func explainTun(err error) error {
	err = fmt.Errorf("--expose needs /dev/net/tun: %w", err)
	err = advice.For(err, "run as root; a container or service must be allowed that device", os.ErrPermission)
	return advice.For(err, "run modprobe tun; the kernel needs CONFIG_TUN", unix.ENOENT, unix.ENODEV, unix.ENXIO)
}

func routeDummies(tun int, hasIPv6 bool) error {
	request, err := unix.NewIfreq(dummyDevice)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if err := unix.IoctlIfreq(tun, unix.TUNSETIFF, request); err != nil {
		return err
	}
	link, err := netlink.LinkByName(dummyDevice)
	if err != nil {
		return err
	}
	route := func(a netip.Addr) error {
		return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
			Dst: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen(), a.BitLen())}})
	}
	if !hasIPv6 {
		return errors.Join(netlink.LinkSetUp(link), route(dummy4))
	}
	const noLinkLocalAddress = 1 // IN6_ADDR_GEN_MODE_NONE
	return errors.Join(netlink.LinkSetIP6AddrGenMode(link, noLinkLocalAddress), netlink.LinkSetUp(link), route(dummy4), route(dummy6))
}
