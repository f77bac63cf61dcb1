package vmtest

import (
	"bytes"
	"io"
	"sync"
)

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
