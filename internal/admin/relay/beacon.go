package relay

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	beaconText     = "xensock relay"
	beaconInterval = 2 * time.Second
	// minBeaconInterval bounds the beacons that new addresses can cause.
	minBeaconInterval = 500 * time.Millisecond
)

// A beacon tells the local networks of one IP version that a relay is at each of
// this guest's addresses, and hears the others. It proves nothing, and only says
// where a session is worth a try. It holds no shared memory, so it is not in the
// way of a drain, and finds the new neighbours after a migration.
type beacon struct {
	conn     *net.UDPConn
	network  string
	family   int
	everyone netip.AddrPort
}

func openBeacons(port uint16, hasIPv6 bool) ([]*beacon, error) {
	all := []*beacon{{network: "udp4", family: unix.AF_INET, everyone: netip.AddrPortFrom(netip.AddrFrom4([4]byte{255, 255, 255, 255}), port)}}
	if hasIPv6 {
		all = append(all, &beacon{network: "udp6", family: unix.AF_INET6, everyone: netip.AddrPortFrom(netip.IPv6LinkLocalAllNodes(), port)})
	}
	for i, b := range all {
		var err error
		if b.conn, err = net.ListenUDP(b.network, &net.UDPAddr{Port: int(port)}); err != nil {
			for _, opened := range all[:i] {
				opened.conn.Close()
			}
			return nil, explainListen(err)
		}
	}
	return all, nil
}

// run passes on the address of each beacon that it hears, until ctx ends. A new address may
// be that of a relay that is starting, so it brings the next beacon forward.
func (b *beacon) run(ctx context.Context, heard func(netip.Addr) (isNew bool)) {
	defer syncx.CloseOnDone(ctx, b.conn)()
	text := make([]byte, len(beaconText)+1)
	for ctx.Err() == nil {
		networks := b.send()
		sent := time.Now()
		_ = b.conn.SetReadDeadline(sent.Add(beaconInterval)) // if this fails, so does the read
		for {
			n, from, err := b.conn.ReadFromUDPAddrPort(text)
			if err != nil {
				break
			}
			a := from.Addr().Unmap()
			if !isNeighbourBeacon(string(text[:n]), a, networks) {
				continue
			}
			isNew := heard(a)
			if isNew {
				_ = b.conn.SetReadDeadline(sent.Add(minBeaconInterval))
			}
		}
	}
}

// isNeighbourBeacon reports whether a datagram is the beacon of another guest on one of
// the networks. A forged sender must not make the relay call the wide world.
func isNeighbourBeacon(text string, from netip.Addr, networks []netip.Prefix) bool {
	return text == beaconText && routable(from) &&
		slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(from) }) &&
		!slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Addr() == from })
}

// send returns the addresses that it sent from, with the lengths of their networks.
// What fails, as on an interface that is down, is tried again the next time.
func (b *beacon) send() (networks []netip.Prefix) {
	own, _ := netlink.AddrList(nil, b.family)
	for _, o := range own {
		a, _ := netip.AddrFromSlice(o.IP)
		bits, _ := o.Mask.Size()
		a = a.Unmap()
		if !routable(a) {
			continue
		}
		networks = append(networks, netip.PrefixFrom(a, bits))
		from := unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: uint32(o.LinkIndex), Addr: a.As16()})
		if a.Is4() {
			from = unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: int32(o.LinkIndex), Spec_dst: a.As4()})
		}
		_, _, _ = b.conn.WriteMsgUDPAddrPort([]byte(beaconText), from, b.everyone)
	}
	return networks
}
