package vmtest

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
)

type macAddress [6]byte

func (m macAddress) String() string { return net.HardwareAddr(m[:]).String() }

func macAt(index int) macAddress { return macAddress{0x52, 0x54, 0, 0x77, 0, byte(index + 1)} }

// bridgeMAC belongs to every Xen host, none of which sends frames of its own.
var bridgeMAC = macAddress{0x52, 0x54, 0, 0x77, 1, 0}

func nodeAt(index int) wire.Node {
	return wire.Node{
		Name: fmt.Sprintf("vm%d", index+1),
		IPv4: netip.MustParsePrefix(fmt.Sprintf("10.77.0.%d/24", index+1)),
		IPv6: netip.MustParsePrefix(fmt.Sprintf("fd77::%d/64", index+1)),
	}
}

// A network carries Ethernet frames between guests, one to a datagram.
type network struct {
	// cables are the sockets that QEMU gets, one each. They stay open here too,
	// so that one that is restarted can be plugged in again.
	cables []*os.File

	// The switch and its ends of the cables, unless there are only two.
	hub  ethernetSwitch
	ends []*os.File
}

func newNetwork(cables int) (*network, error) {
	n := new(network)
	// Two cables need no switch, and one would handicap TCP in benchmarks.
	if cables == 2 {
		a, b, err := socketPair(unix.SOCK_DGRAM)
		if err != nil {
			return nil, err
		}
		n.cables = []*os.File{a, b}
		return n, nil
	}
	for range cables {
		cable, end, err := socketPair(unix.SOCK_DGRAM)
		if err != nil {
			n.close()
			return nil, err
		}
		n.cables, n.ends = append(n.cables, cable), append(n.ends, end)
		n.hub.plug(end)
	}
	return n, nil
}

func (n *network) close() {
	closeFiles(n.ends...)
	n.hub.running.Wait()
	closeFiles(n.cables...)
}
