package relay

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// The relay calls servers from these dummy addresses (RFC 7600 and RFC 9780). A
// server is shown the real caller instead, but if the relay dies while the call
// waits to be accepted, it sees these, and still takes nobody for a local caller.
var standIn4, standIn6 = netip.MustParseAddr("192.0.0.8"), netip.MustParseAddr("100:0:0:1::8")

func standInFor(a netip.Addr) netip.Addr {
	if a.Is4() {
		return standIn4
	}
	return standIn6
}

const standInDevice = "xsrelay"

// openStandIns makes the kernel deliver replies to the stand-ins locally. The
// routes hang on a TUN device, which carries nothing, but goes with its descriptor.
func openStandIns(hasIPv6 bool) (io.Closer, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, explainTun(err)
	}
	device := os.NewFile(uintptr(fd), standInDevice)
	if err := routeStandIns(fd, hasIPv6); err != nil {
		device.Close()
		return nil, fmt.Errorf("setting up the network device %s: %w", standInDevice, err)
	}
	return device, nil
}

func explainTun(err error) error {
	err = fmt.Errorf("--expose needs /dev/net/tun: %w", err)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w (run as root; a container or service must be allowed that device)", err)
	}
	return advice.For(err, "run modprobe tun; the kernel needs CONFIG_TUN", unix.ENOENT, unix.ENODEV, unix.ENXIO)
}

func routeStandIns(tun int, hasIPv6 bool) error {
	request, err := unix.NewIfreq(standInDevice)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if err := unix.IoctlIfreq(tun, unix.TUNSETIFF, request); err != nil {
		return err
	}
	link, err := netlink.LinkByName(standInDevice)
	if err != nil {
		return err
	}
	route := func(a netip.Addr) error {
		return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
			Dst: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen(), a.BitLen())}})
	}
	if !hasIPv6 {
		return errors.Join(netlink.LinkSetUp(link), route(standIn4))
	}
	const noLinkLocalAddress = 1 // IN6_ADDR_GEN_MODE_NONE
	return errors.Join(netlink.LinkSetIP6AddrGenMode(link, noLinkLocalAddress), netlink.LinkSetUp(link), route(standIn4), route(standIn6))
}
