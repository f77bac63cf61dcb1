//go:build guests

package vmtest

import (
	"encoding/binary"
	"io"
	"net"
	"sync"

	"github.com/xensock/xensock/vmtest/internal/wire"
)

// Follow returns the line for Adopt to a guest of Config.Portable. Every QEMU that
// runs the guest connects its serial port to l, so one description of the guest
// does for both ends of a migration. Commands, running or new, just wait while the
// guest is in no QEMU: only Kill or Close makes them fail. That also closes l.
func Follow(l net.Listener) io.ReadWriteCloser {
	relay := wire.NewRelay()
	go acceptAll(l, func(line net.Conn) { relay.Carry(line) })
	return followed{relay, l}
}

type followed struct {
	*wire.Relay
	listener net.Listener
}

func (f followed) Close() error {
	f.listener.Close()
	return f.Relay.Close()
}

// Switch is the network of guests that move. Every QEMU connects to l with
// "-netdev stream,server=off", and frames go to the one from which their
// addressee last spoke. It returns when l is closed.
func Switch(l net.Listener) {
	s := learningSwitch{ports: make(map[chan []byte]bool), routes: make(map[macAddress]chan []byte)}
	acceptAll(l, s.serve)
}

func acceptAll(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go serve(conn)
	}
}

// A learningSwitch knows each port by the queue of frames that wait to leave by it.
type learningSwitch struct {
	mu     sync.Mutex
	ports  map[chan []byte]bool
	routes map[macAddress]chan []byte
}

// On a stream, each frame follows its length. It begins with two addresses.
const lengthSize, addressesSize = 4, 12

func (s *learningSwitch) serve(cable net.Conn) {
	defer cable.Close()
	queue := make(chan []byte, queueLength)
	s.mu.Lock()
	s.ports[queue] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ports, queue)
		close(queue)
	}()
	go func() {
		for frame := range queue {
			_, _ = cable.Write(frame) // Ethernet may lose frames
		}
	}()
	for {
		var size uint32
		if binary.Read(cable, binary.BigEndian, &size) != nil || size < addressesSize || size > maxFrame {
			return
		}
		frame := make([]byte, lengthSize+size)
		binary.BigEndian.PutUint32(frame, size)
		if _, err := io.ReadFull(cable, frame[lengthSize:]); err != nil {
			return
		}
		s.forward(queue, frame)
	}
}

func (s *learningSwitch) forward(from chan []byte, frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addresses := frame[lengthSize:]
	s.routes[macAddress(addresses[len(macAddress{}):])] = from
	route := s.routes[macAddress(addresses)]
	for to := range s.ports {
		if to != from && (to == route || !s.ports[route]) {
			select {
			case to <- frame:
			default:
			}
		}
	}
}
