package vmtest

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/vmtest/internal/wire"
)

const (
	maxFrame = 68 << 10 // QEMU's own buffer, which fits any MTU
	// queueLength frames wait for a slow guest before the switch drops any.
	queueLength = 4096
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

	// The switch, if there is one.
	ports   []*port
	routes  map[macAddress]*port
	closed  chan struct{}
	running sync.WaitGroup
}

type port struct {
	socket *os.File
	queue  chan []byte
}

// newNetwork takes the cable that each guest is behind, counting from 0.
func newNetwork(cableOf []int) (*network, error) {
	n := &network{routes: make(map[macAddress]*port), closed: make(chan struct{})}
	cables := slices.Max(cableOf) + 1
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
		cable, socket, err := socketPair(unix.SOCK_DGRAM)
		if err != nil {
			n.close()
			return nil, err
		}
		n.cables = append(n.cables, cable)
		n.ports = append(n.ports, &port{socket: socket, queue: make(chan []byte, queueLength)})
	}
	for guest, cable := range cableOf {
		n.routes[macAt(guest)] = n.ports[cable]
	}
	for _, p := range n.ports {
		n.running.Go(func() { n.receive(p) })
		n.running.Go(func() { n.transmit(p) })
	}
	return n, nil
}

func (n *network) receive(from *port) {
	buf := make([]byte, maxFrame)
	for {
		size, err := from.socket.Read(buf)
		if err != nil {
			return
		}
		if size < len(macAddress{}) {
			continue
		}
		frame := bytes.Clone(buf[:size])
		if to, known := n.routes[macAddress(frame)]; known {
			// A Xen host sends out frames for a guest of its own that is down.
			if to != from {
				to.offer(frame)
			}
			continue
		}
		for _, to := range n.ports {
			if to != from {
				to.offer(frame)
			}
		}
	}
}

// offer never waits, so a paused or dead guest holds up nobody else's frames.
func (p *port) offer(frame []byte) {
	select {
	case p.queue <- frame:
	default:
	}
}

func (n *network) transmit(to *port) {
	for {
		select {
		case frame := <-to.queue:
			_, _ = to.socket.Write(frame) // Ethernet may lose frames
		case <-n.closed:
			return
		}
	}
}

func (n *network) close() {
	close(n.closed)
	for _, p := range n.ports {
		p.socket.Close()
	}
	n.running.Wait()
	closeFiles(n.cables...)
}
