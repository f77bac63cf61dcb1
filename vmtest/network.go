package vmtest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

type macAddress [6]byte

func (m macAddress) String() string { return net.HardwareAddr(m[:]).String() }

func macAt(index int) macAddress { return macAddress{0x52, 0x54, 0, 0x77, 0, byte(index + 1)} }

// bridgeMAC belongs to every Xen host, none of which sends frames of its own.
var bridgeMAC = macAddress{0x52, 0x54, 0, 0x77, 1, 0}

func nodeAt(index int) agentproto.Node {
	return agentproto.Node{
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

// connect makes the cables. Even if it fails, the network needs closing.
func (n *network) connect(cables int) error {
	for len(n.cables) < cables {
		cable, end, err := socketPair(unix.SOCK_DGRAM)
		if err != nil {
			return err
		}
		n.cables = append(n.cables, cable)
		if cables == 2 {
			// Two cables need no switch, and one would handicap TCP in benchmarks.
			n.cables = append(n.cables, end)
		} else {
			n.ends = append(n.ends, end)
			n.hub.plug(end)
		}
	}
	return nil
}

func (n *network) close() {
	closeFiles(n.ends...)
	n.hub.running.Wait()
	closeFiles(n.cables...)
}

const (
	maxFrame = 68 << 10 // QEMU's own buffer, which fits any MTU
	// queueLength frames wait for a slow guest before the switch drops any.
	queueLength = 4096
)

// An ethernetSwitch sends each frame to the port from which its addressee last
// spoke, or else to all. The zero value has no ports.
type ethernetSwitch struct {
	running sync.WaitGroup

	mu     sync.Mutex
	ports  map[port]bool
	routes map[macAddress]port
}

// A port is the queue of frames that wait to leave by it.
type port chan []byte

// plug adds a cable that reads and writes a frame at a time. It stays until a read fails.
func (s *ethernetSwitch) plug(cable io.ReadWriteCloser) {
	p := make(port, queueLength)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ports == nil {
		s.ports, s.routes = make(map[port]bool), make(map[macAddress]port)
	}
	s.ports[p] = true
	s.running.Go(func() {
		for frame := range p {
			_, _ = cable.Write(frame) // Ethernet may lose frames
		}
	})
	s.running.Go(func() {
		defer cable.Close()
		defer s.unplug(p)
		for buf := make([]byte, maxFrame); ; {
			size, err := cable.Read(buf)
			if err != nil {
				return
			}
			s.forward(p, bytes.Clone(buf[:size]))
		}
	})
}

func (s *ethernetSwitch) unplug(p port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ports, p)
	close(p)
}

// forward never waits, so a paused or dead guest holds up nobody else's frames.
func (s *ethernetSwitch) forward(from port, frame []byte) {
	const addressSize = len(macAddress{})
	if len(frame) < 2*addressSize {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes[macAddress(frame[addressSize:])] = from
	route := s.routes[macAddress(frame)]
	for to := range s.ports {
		if to != from && (to == route || !s.ports[route]) {
			select {
			case to <- frame:
			default:
			}
		}
	}
}
