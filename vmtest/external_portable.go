//go:build guests

package vmtest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/xensock/xensock/internal/guest/wire"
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
	var s ethernetSwitch
	acceptAll(l, func(cable net.Conn) { s.plug(streamCable{cable}) })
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

// On a streamCable, each frame follows its length.
type streamCable struct{ net.Conn }

func (c streamCable) Read(frame []byte) (int, error) {
	var size uint32
	if err := binary.Read(c.Conn, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if int64(size) > int64(len(frame)) {
		return 0, fmt.Errorf("a frame of %d bytes is too long", size)
	}
	return io.ReadFull(c.Conn, frame[:size])
}

func (c streamCable) Write(frame []byte) (int, error) {
	if _, err := c.Conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)); err != nil {
		return 0, err
	}
	return len(frame), nil
}
